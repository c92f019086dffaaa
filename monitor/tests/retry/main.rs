//! The helper's decisions on a retry. The scenes show that real Slurm then does what the stand-in does here.

mod controller;

use controller::{Controller, error, set};
use jiff::{SignedDuration, Timestamp};
use oom_detect_monitor::helper::{Clock, obey};
use oomreport::{Cause, MemoryOption, Outcome};
use oomwatch::config::Config;
use oomwatch::context::Context;
use oomwatch::handoff::{Handoff, Script};
use oomwatch::protocol::{Channel, Duty, Order};
use oomwatch::step::Step;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

const REQUEUE: &str = "user scontrol requeue Incomplete 7";
const RESIZE: &str = "user scontrol update JobId=7 MinMemoryNode=171";

/// A job with `--mem=60 --oom-retry=2` whose script stood still at a kill, and then got SIGKILL.
struct Case {
    slurm: Controller,
    context: Context,
    handoff: Handoff,
    script_status: i32,
    folder: tempfile::TempDir,
}

impl Case {
    fn new(release: &'static str) -> Self {
        let (uid, gid) = (nix::unistd::getuid().as_raw(), nix::unistd::getgid().as_raw());
        let step =
            Step { job: 7, name: "batch".into(), node: "node1".into(), uid, ..Step::default() };
        let mut context =
            Context::new(Config::parse([&b"max_retries=10"[..]].into_iter(), "").0.site, step);
        (context.request.options.retries, context.request.groups, context.request.appends) =
            (2, vec![gid], Some(false));
        let handoff = Handoff {
            script: Script::HeldUntil(Timestamp::MAX),
            time: Timestamp::now(),
            cause: Cause::JobLimit,
            limit_kb: Some(60 << 10),
            allocated_kb: Some(60 << 10),
            suggested_kb: Some(171 << 10),
            more_memory_helps: Some(true),
            ..Handoff::default()
        };
        Self {
            slurm: Controller::new(release),
            context,
            handoff,
            script_status: 9,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn job(&mut self, settings: &str) {
        set(&mut self.slurm.rows.get_mut()[0], settings);
    }

    /// Returns the calls that changed something, what the user was told, and whether the output was moved aside.
    fn run(self) -> (Vec<String>, String, bool) {
        let path = self.folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9.out"));
        let (output, (scripts, helpers)) = (File::create(&path).unwrap(), Channel::pair().unwrap());
        scripts.send(&true, &[output.as_fd(), output.as_fd()]).unwrap();
        let order = Order {
            duty: Duty::Retry { script_status: self.script_status },
            context: self.context,
            handoff: Some(self.handoff),
        };
        let clock = Clock { hold: Duration::from_secs(2), pause: Duration::from_millis(50) };
        obey(&order, vec![output.into(), helpers], &self.slurm, &clock, &|| {});
        let files = fs::read_dir(self.folder.path())
            .unwrap()
            .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
        let mut changes = self.slurm.changes.take();
        changes.dedup();
        (changes, files.collect(), !path.exists())
    }
}

#[track_caller]
fn check(change: impl Fn(&mut Case), changes: &[&str], outcome: Option<Outcome>, is_moved: bool) {
    for release in ["22.05", "24.11", "26.05"] {
        let mut case = Case::new(release);
        change(&mut case);
        let told = outcome.map(|it| format!("oom-detect: {}\n", it.sentence())).unwrap_or_default();
        assert_eq!(
            case.run(),
            (changes.iter().map(|&it| it.into()).collect(), told, is_moved),
            "{release}"
        );
    }
}

#[track_caller]
fn is_retried(change: impl Fn(&mut Case)) {
    check(change, &[REQUEUE, RESIZE], Some(Outcome::Requeued(MemoryOption::PerNode(171))), true);
}

#[track_caller]
fn is_left_alone(outcome: Outcome, change: impl Fn(&mut Case)) {
    check(change, &[], Some(outcome), false);
}

#[test]
fn the_user_requeues_and_resizes_in_the_jobs_own_option_and_within_its_limits() {
    is_retried(|_| {});
    let per_cpu = |case: &mut Case| {
        case.handoff.option = Some(MemoryOption::PerCpu(30));
        case.job("MinMemory=30M");
    };
    check(
        per_cpu,
        &[REQUEUE, "user scontrol update JobId=7 MinMemoryCPU=86"],
        Some(Outcome::Requeued(MemoryOption::PerCpu(86))),
        true,
    );
    check(
        |it| it.job("QOS=tight"),
        &[REQUEUE, &RESIZE.replace("171", "150")],
        Some(Outcome::Requeued(MemoryOption::PerNode(150))),
        true,
    );
}

#[test]
fn each_reason_against_a_retry_leaves_the_job_and_its_output_alone() {
    is_left_alone(Outcome::WentOn, |it| it.handoff.script = Script::WentOn);
    is_left_alone(Outcome::WentOn, |it| {
        it.handoff.script = Script::HeldUntil(Timestamp::UNIX_EPOCH)
    });
    is_left_alone(Outcome::WentOn, |it| it.script_status = 0);
    is_left_alone(Outcome::Ended, |it| it.job("State=COMPLETING"));
    is_left_alone(Outcome::NotRequeueable, |it| it.job("Requeue=0"));
    is_left_alone(Outcome::WouldNotHelp, |it| it.handoff.more_memory_helps = Some(false));
    is_left_alone(Outcome::NoSize, |it| it.handoff.more_memory_helps = None);
    is_left_alone(Outcome::StepsLimit, |it| it.handoff.is_steps_limit = true);
    is_left_alone(Outcome::AtTheLimit, |it| it.handoff.suggested_kb = None);
    is_left_alone(Outcome::Failed, |it| it.slurm.twists.push(("show", |_| error(false))));
}

#[test]
fn every_requeue_uses_up_a_try_unless_it_is_shown_not_to_be_ours() {
    let after = |runs: [(&'static str, &'static str); 2]| {
        move |case: &mut Case| {
            case.job("RestartCnt=2");
            case.slurm.earlier_runs = runs.into();
        }
    };
    is_left_alone(Outcome::LastTry, |it| it.job("RestartCnt=2"));
    is_left_alone(Outcome::LastTry, after([("REQUEUED", "0:9"); 2]));
    is_retried(after([("REQUEUED", "0:9"), ("REQUEUED", "0:15")]));
    is_retried(after([("NODE_FAIL", "0:0"), ("REQUEUED", "0:9")]));
}

#[test]
fn a_job_that_is_cancelled_meanwhile_gets_its_output_back() {
    let cancel = |rows: &mut Vec<_>| {
        set(&mut rows[0], "State=CANCELLED");
        None
    };
    check(|it| it.slurm.twists.push(("requeue", cancel)), &[REQUEUE], Some(Outcome::Ended), false);
}

#[test]
fn a_size_that_is_refused_or_does_not_take_effect_is_never_told_as_given() {
    let cancelled = [REQUEUE, RESIZE, "user scancel 7"];
    check(
        |it| it.slurm.twists.push(("update", |_| error(false))),
        &cancelled,
        Some(Outcome::Refused),
        false,
    );
    check(|it| it.job("IgnoresUpdates=yes"), &cancelled, Some(Outcome::Refused), false);
    check(
        |it| it.slurm.twists.push(("update", |_| error(true))),
        &[REQUEUE, RESIZE],
        Some(Outcome::OldSize),
        true,
    );
}

#[test]
fn a_requeue_with_no_answer_may_still_arrive_and_so_the_output_stays_aside() {
    check(
        |it| it.slurm.twists.push(("requeue", |_| error(true))),
        &[REQUEUE],
        Some(Outcome::Failed),
        true,
    );
}

#[test]
fn a_job_that_fails_within_ten_minutes_of_its_warnings_signal_runs_again() {
    let warned = |minutes_left, status| {
        move |case: &mut Case| {
            case.handoff.script =
                Script::WarnedUntil(Timestamp::now() + SignedDuration::from_mins(minutes_left));
            case.script_status = status;
        }
    };
    is_retried(warned(5, 1 << 8));
    for (minutes_left, status) in [(5, 0), (-1, 1 << 8), (5, libc::SIGTERM)] {
        check(warned(minutes_left, status), &[], None, false);
    }
}

#[test]
fn an_array_learns_once_most_of_its_elements_needed_more() {
    // Of elements 1 to 9, this one, so many others, and no more than the first five have run.
    for (retried, waiting_size, learns) in [(2, "60M", true), (1, "60M", false), (2, "500M", false)]
    {
        let mut case = Case::new("24.11");
        case.job("ArrayJobID=100 ArrayTaskID=5");
        case.context.request.array_size = Some(9);
        let rows = case.slurm.rows.get_mut();
        let others = (1..=retried)
            .map(|index| format!("JobID={index} ArrayTaskID={index} RestartCnt=1 MinMemory=171M"));
        for settings in others.chain(
            (6..=9).map(|index| format!("JobID=100 ArrayTaskID={index} MinMemory={waiting_size}")),
        ) {
            rows.push(rows[0].clone());
            set(rows.last_mut().unwrap(), &(settings + " State=PENDING"));
        }
        let (changes, told, _) = case.run();
        assert_eq!(
            changes.get(2).map(String::as_str),
            learns.then_some("user scontrol update JobId=100_[6-9] MinMemoryNode=171")
        );
        assert_eq!(
            told.contains(
                "3 of the 5 elements that have started needed more memory. So the 4 that have not"
            ),
            learns,
            "{told}"
        );
    }
}
