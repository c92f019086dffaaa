//! The rule of `--oom-size`, and each line of its promise that needs no Slurm.

use oomreport::learning::{Basis, Learner, PastRun, RunEnd};

const REQUEST_MB: u64 = 8000;

/// The runs of one key.
#[derive(Clone, Default)]
struct Runs(Vec<PastRun>);

impl Runs {
    fn of(needs_mb: &[u64]) -> Self {
        needs_mb.iter().fold(Self::default(), |runs, &mb| runs.submit(mb, None))
    }

    fn learner(&self, input_mb: Option<u64>) -> Learner<'_> {
        Learner {
            runs: &self.0,
            request_kb: REQUEST_MB << 10,
            input_kb: input_mb.map(|mb| mb << 10),
        }
    }

    fn size_mb(&self) -> u64 {
        self.learner(None).size().kb >> 10
    }

    fn next_run(&self, used_mb: u64, input_mb: Option<u64>, end: RunEnd) -> PastRun {
        let had_kb = self.learner(input_mb).size().kb;
        let (job, input_kb) = (self.0.len() as u32, input_mb.map(|mb| mb << 10));
        PastRun {
            job,
            restarts: 0,
            had_kb,
            used_kb: used_mb << 10,
            seconds: 60,
            input_kb,
            end,
            was_lowered: had_kb < REQUEST_MB << 10,
        }
    }

    fn end(mut self, used_mb: u64, end: RunEnd) -> Self {
        self.0.push(self.next_run(used_mb, None, end));
        self
    }

    /// With all the retries that it needs.
    fn submit(mut self, need_mb: u64, input_mb: Option<u64>) -> Self {
        let mut run = self.next_run(need_mb, input_mb, RunEnd::Succeeded);
        while run.had_kb < run.used_kb {
            let next_kb = self.learner(input_mb).retry_size(run.had_kb, run.restarts);
            self.0.push(PastRun { used_kb: run.had_kb, end: RunEnd::Requeued { next_kb }, ..run });
            run = PastRun {
                had_kb: next_kb,
                restarts: run.restarts + 1,
                was_lowered: next_kb < REQUEST_MB << 10,
                ..run
            };
        }
        self.0.push(run);
        self
    }
}

#[test]
fn the_margin_falls_to_three_percent_and_32m() {
    let sizes = [0, 1, 2, 3, 100].map(|count| Runs::of(&vec![1000; count]).size_mb());
    assert_eq!(sizes, [8000, 8000, 1095, 1062, 1062]);
    assert_eq!(Runs::of(&[1000]).learner(None).size().basis, Basis::TooFewRuns { count: 1 });
    assert_eq!(Runs::of(&[7700; 5]).size_mb(), REQUEST_MB);
}

#[test]
fn a_job_gets_its_request_after_at_most_two_other_retries_and_never_more_before_that() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut runs = Runs::default();
        for _ in 0..30 {
            let (need_mb, input_mb) = (
                random.u64(1..=REQUEST_MB) >> random.u8(0..8),
                random.bool().then(|| random.u64(0..5000)),
            );
            runs = runs.submit(need_mb, input_mb);
        }
        for run in &runs.0 {
            assert!(
                run.had_kb <= REQUEST_MB << 10 && (run.restarts < 3 || !run.was_lowered),
                "{run:?}"
            );
            assert!(
                !matches!(run.end, RunEnd::Requeued { next_kb } if next_kb <= run.had_kb + run.had_kb / 50),
                "{run:?}"
            );
        }
    }
}

#[test]
fn a_kill_raises_the_size_and_one_outlier_does_not_keep_it_up() {
    let steady = Runs::of(&[500; 30]);
    let after = steady.clone().submit(5000, None);
    let killed_kb =
        after.0.iter().filter(|it| !it.has_succeeded()).map(|it| it.had_kb).max().unwrap();
    assert!(after.size_mb() > killed_kb >> 10);
    assert_eq!(after.clone().end(1, RunEnd::Cancelled).size_mb(), after.size_mb());
    assert!(after.submit(500, None).size_mb() < 1100);
}

#[test]
fn above_the_request_it_gives_only_what_slurm_has_allowed() {
    assert_eq!(Runs::default().end(8000, RunEnd::Short { next_kb: 9000 << 10 }).size_mb(), 9000);
    assert_eq!(Runs::default().end(8000, RunEnd::Short { next_kb: 8000 << 10 }).size_mb(), 8000);
    assert_eq!(Runs::of(&[12_000]).size_mb(), 15_032);
}

#[test]
fn a_run_that_crashed_or_was_cancelled_lowers_nothing() {
    for end in [RunEnd::Failed, RunEnd::Cancelled] {
        assert_eq!(
            (0..100).fold(Runs::default(), |runs, _| runs.end(5, end)).size_mb(),
            REQUEST_MB
        );
        assert!((0..100).fold(Runs::of(&[1000; 5]), |runs, _| runs.end(5, end)).size_mb() >= 1062);
    }
}

#[test]
fn a_retry_that_skipped_the_work_does_not_hide_the_need() {
    let mut runs = Runs::of(&[12_000]);
    runs.0.iter_mut().filter(|it| it.has_succeeded()).for_each(|it| it.used_kb = 5 << 10);
    assert!(runs.size_mb() > 12_000, "{}", runs.size_mb());
}

#[test]
fn after_a_lost_job_the_next_gets_the_request_and_then_shows_the_cause() {
    for end in [RunEnd::Failed, RunEnd::Short { next_kb: 2000 << 10 }] {
        let lost = Runs::of(&[1000; 2]).end(900, end);
        assert_eq!(lost.size_mb(), REQUEST_MB);
        // No run has ever worked with such a size.
        assert_eq!((0..20).fold(lost, |runs, _| runs.submit(1000, None)).size_mb(), REQUEST_MB);
    }
    let lost = Runs::of(&[1000; 9]).end(900, RunEnd::Failed);
    assert_eq!(lost.clone().end(900, RunEnd::Cancelled).size_mb(), REQUEST_MB);
    let failed_again = lost.clone().end(900, RunEnd::Failed);
    assert_eq!(
        [failed_again.size_mb(), failed_again.submit(1000, None).size_mb()],
        [REQUEST_MB, 1062]
    );
    assert_eq!(lost.clone().submit(1000, None).size_mb(), 3017);
    assert_eq!((0..64).fold(lost, |runs, _| runs.submit(1000, None)).size_mb(), 1062);
}

#[test]
fn the_size_follows_the_input() {
    let runs = [100, 200, 300]
        .into_iter()
        .fold(Runs::default(), |runs, mb| runs.submit(10 * mb, Some(mb)));
    let size_mb = |runs: &Runs, input_mb| runs.learner(Some(input_mb)).size().kb >> 10;
    assert_eq!([150, 600, 5000].map(|mb| size_mb(&runs, mb)), [1577, 6212, REQUEST_MB]);
    let alike = (0..5).fold(Runs::default(), |runs, _| runs.submit(1000, Some(100)));
    assert_eq!([100, 1000].map(|mb| size_mb(&alike, mb)), [1062, REQUEST_MB]);
    assert_eq!(size_mb(&Runs::of(&[1000; 5]), 100), 1062);
}

#[test]
fn no_stored_numbers_make_it_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let mut number = || [0, 1, 1 << 20, u64::MAX / 3, u64::MAX][random.usize(0..5)];
        let runs = Vec::from_iter((0..5).map(|job| {
            let next_kb = number();
            let ends = [
                RunEnd::Succeeded,
                RunEnd::Succeeded,
                RunEnd::Failed,
                RunEnd::Short { next_kb },
                RunEnd::Requeued { next_kb },
            ];
            let end = ends[(number() % 7 + job) as usize % 5];
            let (had_kb, used_kb, seconds, input_kb) =
                (number(), number(), number(), Some(number()));
            PastRun {
                job: job as u32 / 2,
                restarts: job as u32 % 2,
                had_kb,
                used_kb,
                seconds,
                input_kb,
                end,
                was_lowered: number() > 1,
            }
        }));
        let learner = Learner {
            runs: &runs,
            request_kb: 1 << 20,
            input_kb: Some(number()).filter(|&kb| kb != 1),
        };
        assert!(learner.size().kb >= 32 << 10 && learner.retry_size(1 << 19, 0) <= 1 << 20);
    }
}
