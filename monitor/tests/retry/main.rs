//! The helper's decisions on a retry. The scenes show that real Slurm then does what the stand-in does here.

mod controller;

use controller::{Controller, error, set};
use jiff::{SignedDuration, Timestamp};
use oom_detect_monitor::helper::obey;
use oom_detect_monitor::retry::{Hold, Pace};
use oom_detect_monitor::sizing::{History, Key, Series};
use oomreport::{Cause, MemoryOption, Outcome, kept_output};
use oomslurm::conf::Conf;
use oomwatch::config::Config;
use oomwatch::context::Context;
use oomwatch::handoff::{Handoff, Script};
use oomwatch::protocol::{Channel, Duty, Order};
use oomwatch::sizing::SizePlan;
use oomwatch::step::Step;
use std::cell::Cell;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant, SystemTime};

const REQUEUE: &str = "root scontrol requeue Incomplete 7";
const RESIZE: &str = "root scontrol --uid=alice update JobId=7 MinMemoryNode=171";

/// A job with `--mem=60 --oom-retry=2` whose script stood still at a kill, and then got SIGKILL.
struct Case {
    slurm: Controller,
    context: Context,
    handoff: Handoff,
    script_status: i32,
    folder: tempfile::TempDir,
    hold: Until,
}

/// With the time by which it was told to let go.
struct Until(Instant, Cell<Option<Instant>>);

impl Hold for Until {
    fn is_on(&self) -> bool {
        Instant::now() < self.0
    }

    fn release(&self) {}

    fn release_by(&self, time: Instant) {
        self.1.set(Some(time));
    }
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
            hold: Until(Instant::now() + Duration::from_secs(600), Cell::new(None)),
        }
    }

    fn job(&mut self, settings: &str) {
        set(&mut self.slurm.rows.get_mut()[0], settings);
    }

    /// Returns the calls that changed something, what the user was told, and whether the output was moved aside.
    fn run(&self) -> (Vec<String>, String, bool) {
        let path = self.folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9.out"));
        let (output, (scripts, helpers)) = (File::create(&path).unwrap(), Channel::pair().unwrap());
        scripts.send(&true, &[output.as_fd(), output.as_fd()]).unwrap();
        let order = Order {
            duty: Duty::Conclude { script_status: self.script_status },
            context: self.context.clone(),
            handoff: Some(self.handoff.clone()),
            run: None,
            hold_ends: SystemTime::now(),
        };
        let pace = Pace { pause: Duration::from_millis(10), patience: Duration::from_secs(2) };
        let conf = || Conf::parse("NodeName=node1 RealMemory=16000 CPUs=64");
        obey(&order, vec![output.into(), helpers], &self.slurm, &conf, &self.hold, pace);
        let files = fs::read_dir(self.folder.path())
            .unwrap()
            .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
        let mut changes = self.slurm.changes.take();
        changes.dedup();
        (
            changes,
            files.collect(),
            kept_output(&path, 7, 1).exists() || kept_output(&path, 7, 3).exists(),
        )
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
fn a_job_is_requeued_and_resized_in_the_jobs_own_option_and_within_its_limits() {
    is_retried(|_| {});
    let per_cpu = |case: &mut Case| {
        case.handoff.option = Some(MemoryOption::PerCpu(30));
        case.job("MinMemory=30M");
    };
    check(
        per_cpu,
        &[REQUEUE, "root scontrol --uid=alice update JobId=7 MinMemoryCPU=86"],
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
    is_left_alone(Outcome::WentOn, |it| it.script_status = 0);
    is_left_alone(Outcome::Ended, |it| it.job("State=COMPLETING"));
    is_left_alone(Outcome::TooLate, |it| {
        it.job("State=OUT_OF_MEMORY");
        it.hold.0 = Instant::now();
    });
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
    check(
        |it| it.slurm.twists.push(("requeue", cancel)),
        &[REQUEUE, RESIZE],
        Some(Outcome::Ended),
        false,
    );
}

#[test]
fn a_size_that_is_refused_or_does_not_take_effect_is_never_told_as_given() {
    let cancelled = [REQUEUE, RESIZE, "root scancel 7"];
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
        (case.context.request.array_size, case.context.request.array_range) =
            (Some(9), Some((1, 9)));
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
            learns.then_some(
                "root scontrol --uid=alice update JobId=100_[6-9] MinMemoryNode=171 MinCPUsNode=1"
            )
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

#[test]
fn a_retry_costs_eight_calls() {
    let case = Case::new("24.11");
    assert_eq!((case.run().0.len(), case.slurm.rpcs.get()), (2, 8));
}

#[test]
fn always_needs_no_proof_and_a_late_helper_costs_no_retry() {
    for status in [9, 0] {
        is_retried(|case| {
            (case.handoff.script, case.script_status) = (Script::WentOn, status);
            case.context.request.options.retries_always = true;
        });
    }
    is_retried(|it| it.handoff.script = Script::HeldUntil(Timestamp::UNIX_EPOCH));
}

#[test]
fn an_update_that_arrived_without_an_answer_is_told_as_given() {
    let arrives = |rows: &mut Vec<_>| {
        set(&mut rows[0], "MinMemory=171M");
        error(true)
    };
    is_retried(|it| it.slurm.twists.push(("update", arrives)));
}

#[test]
fn a_job_that_ends_before_slurm_takes_the_requeue_gets_its_output_back() {
    let too_slow = |rows: &mut Vec<_>| {
        std::thread::sleep(Duration::from_millis(1100));
        set(&mut rows[0], "State=FAILED");
        error(true)
    };
    let change = |case: &mut Case| {
        case.hold.0 = Instant::now() + Duration::from_secs(1);
        case.slurm.twists.push(("requeue", too_slow));
    };
    check(change, &[REQUEUE], Some(Outcome::TooLate), false);
}

#[test]
fn the_output_is_not_moved_back_over_another_jobs_file() {
    static FOLDER: std::sync::OnceLock<std::path::PathBuf> = std::sync::OnceLock::new();
    let mut case = Case::new("24.11");
    FOLDER.set(case.folder.path().into()).unwrap();
    case.slurm.twists.push(("requeue", |rows| {
        let name = std::ffi::OsStr::from_bytes(b"caf\xe9.out");
        fs::write(FOLDER.get().unwrap().join(name), "theirs\n").unwrap();
        set(&mut rows[0], "State=CANCELLED");
        None
    }));
    let (_, told, is_aside) = case.run();
    assert!(is_aside && told.contains("theirs\n") && told.contains("it was cancelled"), "{told}");
}

#[test]
fn on_a_sibling_cluster_the_output_stays_aside_until_the_origin_has_requeued_the_job() {
    let sibling = |case: &mut Case| {
        case.slurm.twists.push(("requeue", |rows| {
            set(&mut rows[0], "State=REQUEUE_FED Refusals=xxx");
            None
        }));
        case.slurm.twists.push(("update", |rows| {
            let is_refused = rows[0].get_mut("Refusals").unwrap().pop().is_some();
            if !is_refused {
                set(&mut rows[0], "State=PENDING RestartCnt=1");
            }
            error(false).filter(|_| is_refused)
        }));
    };
    is_retried(sibling);
}

#[test]
fn only_a_hold_that_a_suspension_has_left_is_released() {
    let requeued = Some(Outcome::Requeued(MemoryOption::PerNode(171)));
    let released = [REQUEUE, RESIZE, "root scontrol release 7"];
    check(|it| it.job("State=SUSPENDED PriorityLong=0"), &released, requeued, true);
    is_retried(|it| it.job("PriorityLong=0 Reason=JobHeldAdmin"));
}

/// `--oom-size` has given the job `had_mb` for its request of 800M.
fn lowered(had_mb: u64, restarts: u32) -> (Case, tempfile::TempDir) {
    let (mut case, home) = (Case::new("24.11"), tempfile::tempdir().unwrap());
    case.job(&format!(
        "MinMemory={had_mb}M RestartCnt={restarts} tres-alloc=cpu=1,mem={had_mb}M,node=1"
    ));
    (case.context.step.allocated_kb, case.context.request.restarts) =
        (Some(had_mb << 10), Some(restarts));
    (case.handoff.allocated_kb, case.handoff.suggested_kb) =
        (Some(had_mb << 10), Some((had_mb * 284 / 100) << 10));
    case.context.request.options.retries = 1;
    case.context.request.plan = Some(SizePlan {
        key: "k".into(),
        folder: home.path().into(),
        request: Some(MemoryOption::PerNode(800)),
        may_be_lowered: true,
        ..SizePlan::default()
    });
    (case, home)
}

fn next_size(case: &Case) -> Option<u64> {
    case.run().0.last()?.rsplit_once('=')?.1.parse().ok()
}

#[test]
fn retries_up_to_the_users_request_are_free_and_the_third_gets_it() {
    let steps = [(60, 0), (75, 1), (245, 2), (800, 3), (2272, 4)];
    let sizes = steps.map(|(had_mb, restarts)| next_size(&lowered(had_mb, restarts).0));
    assert_eq!(sizes, [Some(75), Some(245), Some(800), Some(2272), None]);
}

#[test]
fn a_lowered_job_gets_its_request_where_the_report_has_no_size_or_one_near_it() {
    let changes: [fn(&mut Handoff); 3] = [
        |it| it.more_memory_helps = Some(false),
        |it| it.is_steps_limit = true,
        |it| it.suggested_kb = Some(790 << 10),
    ];
    for change in changes {
        let (mut case, _home) = lowered(60, 0);
        change(&mut case.handoff);
        assert_eq!(next_size(&case), Some(800));
    }
}

#[test]
fn a_lowered_job_whose_retry_is_refused_is_told_and_remembered() {
    let (mut case, home) = lowered(60, 0);
    case.handoff.script = Script::WentOn;
    let (changes, told, _) = case.run();
    assert!(
        changes.is_empty()
            && told.contains("--oom-size had lowered this job's memory from 800M to 60M"),
        "{told}"
    );
    let runs = History::new(home.path(), &Key::new("k").unwrap()).read().unwrap();
    assert_eq!(Series::new(&runs, "", None).learner(800 << 10, None).size().kb, 800 << 10);
}

#[test]
fn a_requeued_step_is_let_go_within_half_of_kill_wait() {
    let (case, start) = (Case::new("24.11"), Instant::now());
    case.run();
    let requeued = case.hold.1.get().unwrap() - Duration::from_secs(15);
    assert!((start..Instant::now()).contains(&requeued));
}
