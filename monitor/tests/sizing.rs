//! What `sbatch --oom-size` is told, and the history that it comes from.

use oom_detect_monitor::sizing::submission::answer;
use oom_detect_monitor::sizing::{History, Key};
use oomreport::{HistoryRecord, MemoryOption, PeakRecord, StoredEnd};
use oomslurm::conf::Conf;
use oomwatch::sizing::{Answer, Question};
use std::fs;
use std::path::PathBuf;

struct Home(tempfile::TempDir);

/// A job with 800M that held 100M.
fn run(job: u32, series: &str) -> HistoryRecord {
    HistoryRecord {
        peak: PeakRecord {
            schema: 1,
            job,
            allocated_kb: Some(800 << 10),
            peak_kb: 100 << 10,
            ..PeakRecord::default()
        },
        id: History::new_id(),
        series: series.into(),
        request: Some("--mem-per-cpu=200M".into()),
        request_kb: Some(800 << 10),
        end: StoredEnd::Succeeded,
        ..HistoryRecord::default()
    }
}

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn history(&self, key: &str) -> History {
        History::new(self.0.path(), &Key::new(key).unwrap())
    }

    fn folder(&self) -> PathBuf {
        self.0.path().join("history/k.runs")
    }

    /// `options` are sbatch's, without their dashes.
    fn ask(&self, options: &str, conf: &str) -> Answer {
        let defaults = "nodes=1-0 ntasks=1 requeue=unset job-name=k";
        let pairs =
            defaults.split(' ').chain(options.split(' ')).filter_map(|it| it.split_once('='));
        let question = Question {
            arguments: vec![b"max_retries=3".into()],
            slurm_can_retry: true,
            options: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            ..Question::default()
        };
        answer(&question, &Conf::parse(conf), Some(self.0.path().into()))
    }

    /// After three runs with the same options.
    fn learn(options: &str, conf: &str) -> (Self, Answer) {
        let home = Self::new();
        let series = home.ask(options, conf).plan.unwrap().series;
        (0..3).for_each(|job| drop(home.history("k").add(&run(job, &series)).unwrap()));
        let answer = home.ask(options, conf);
        (home, answer)
    }
}

#[test]
fn a_request_keeps_its_form() {
    for (options, expected) in [
        ("mem=800M", MemoryOption::PerNode(135)),
        ("mem-per-cpu=200M cpus-per-task=4", MemoryOption::PerCpu(34)),
        ("mem-per-gpu=400M gres=gpu:2", MemoryOption::PerGpu(68)),
        ("cpus-per-task=4", MemoryOption::PerCpu(34)),
        ("mem=800M nodes=1 ntasks=8", MemoryOption::PerNode(135)),
        ("mem=800M ntasks=8 ntasks-per-node=8", MemoryOption::PerNode(135)),
    ] {
        let Answer { option, plan, line } = Home::learn(options, "").1;
        assert_eq!(
            (option, plan.map(|it| (it.may_be_lowered, it.retries))),
            (Some(expected), Some((true, 2))),
            "{options}"
        );
        assert!(
            line.text.starts_with(&format!("oom-detect: The job gets {expected} instead of")),
            "{}",
            line.text
        );
    }
}

#[test]
fn a_job_that_could_not_recover_keeps_its_request_and_is_told_why() {
    for (options, conf, reason) in [
        ("mem=800M requeue=no-requeue", "", "cannot be requeued"),
        ("mem=800M", "JobRequeue=0", "cannot be requeued"),
        ("mem=800M nodes=2", "", "several nodes"),
        ("mem=800M ntasks=2", "", "several nodes"),
        ("mem=800M gpus=a100:8", "", "several nodes"),
        ("mem=0?", "", "all of a node's memory"),
        (
            "mem=800M cpus-per-task=2",
            "PartitionName=a Default=YES MaxMemPerCPU=300",
            "MaxMemPerCPU",
        ),
        ("mem=800M", "JobAcctGatherParams=UsePss,OverMemoryKill", "OverMemoryKill"),
        ("mem=800M clusters=b", "", "--clusters"),
        ("mem-per-cpu=800M", "MaxMemPerCPU=500", "MaxMemPerCPU"),
    ] {
        let Answer { option, plan, line } = Home::learn(&format!("array=1-9 {options}"), conf).1;
        assert!(
            option.is_none() && !plan.unwrap().may_be_lowered && line.text.contains(reason),
            "{options}: {}",
            line.text
        );
    }
}

#[test]
fn another_request_or_number_of_cpus_starts_afresh() {
    let (home, _) = Home::learn("mem=800M", "");
    for options in ["mem=900M", "mem=800M cpus-per-task=2", "mem=800M job-name=other"] {
        assert!(
            home.ask(options, "").line.text.contains("has 0 of the 2 successful runs"),
            "{options}"
        );
    }
    assert!(home.ask("mem=800M cpus-per-task=1 comment=new", "").option.is_some());
}

#[test]
fn fifty_writers_at_once_lose_nothing_and_the_history_stays_small() {
    let home = Home::new();
    let write = |jobs: std::ops::Range<u32>| {
        std::thread::scope(|scope| {
            for job in jobs {
                let history = home.history("k");
                scope.spawn(move || history.add(&run(job, "")).unwrap());
            }
        });
    };
    (0..3).for_each(|round| write(round * 50..round * 50 + 50));
    let mut jobs = Vec::from_iter(home.history("k").read().unwrap().iter().map(|it| it.peak.job));
    jobs.sort();
    assert_eq!(jobs, Vec::from_iter(0..150));

    for job in 150..450 {
        let end = if job < 300 { StoredEnd::Succeeded } else { StoredEnd::Failed };
        home.history("k").add(&HistoryRecord { end, ..run(job, "") }).unwrap();
    }
    let runs = home.history("k").read().unwrap();
    assert_eq!((runs.len(), runs[199].peak.job, runs[255].peak.job), (256, 299, 449));
    assert!(fs::read_dir(home.folder()).unwrap().count() <= 16);
}

#[test]
fn the_keys_that_were_used_longest_ago_are_forgotten() {
    let home = Home::new();
    for key in 0..2000 {
        let folder = home.0.path().join(format!("history/{key}.runs"));
        fs::create_dir_all(&folder).unwrap();
        fs::File::open(folder)
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(key))
            .unwrap();
    }
    home.history("k").add(&run(1, "")).unwrap();
    let is_kept =
        ["k", "201", "200"].map(|key| home.0.path().join(format!("history/{key}.runs")).exists());
    assert_eq!((History::all(home.0.path()).unwrap().len(), is_kept), (1800, [true, true, false]));
}

#[test]
fn damage_costs_only_its_line_and_a_later_releases_lines_are_kept() {
    let (home, before) = Home::learn("mem=800M", "");
    let whole =
        serde_json::to_string(&run(9, "")).unwrap().replace("\"id\"", "\"new_key\":7,\"id\"");
    fs::write(
        home.folder().join("torn.jsonl"),
        [b"\xef\xbb\xbf", whole.as_bytes(), b"\r\n{\"schema\":1,\"no\0\xff"].concat(),
    )
    .unwrap();
    fs::write(home.folder().join("later.jsonl"), "{\"schema\":2}\n").unwrap();
    fs::create_dir(home.folder().join("folder.jsonl")).unwrap();
    nix::unistd::mkfifo(&home.folder().join("pipe.jsonl"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(home.ask("mem=800M", "").option, before.option);

    (10..30).for_each(|job| drop(home.history("k").add(&run(job, "")).unwrap()));
    let files =
        fs::read_dir(home.folder()).unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_file());
    let text = String::from_iter(files.map(|it| fs::read_to_string(it).unwrap()));
    assert!(
        text.contains("\"new_key\":7")
            && text.contains("{\"schema\":2}")
            && !home.folder().join("torn.jsonl").exists()
    );
}
