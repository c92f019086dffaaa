//! Seeded properties of every size that is advised, and of the reader of our own sentences.

use fastrand::Rng;
use oomreport::{
    Blur, Cause, Coverage, Cure, EarlierRun, EndedRun, Ending, Evidence, Held, JobMemory, Line,
    Measurement, MemoryOption, MemoryRequest, Narrator, Need, Peak, Report, Shortage, Spare, Usage,
    Victim,
};

const SEEDS: u64 = 20_000;
const MIB: u64 = 1 << 10;

/// Whole MiB, as often small as large.
fn size_kb(rng: &mut Rng) -> u64 {
    let bits = rng.u32(1..18);
    rng.u64(1..1 << bits) * MIB
}

fn request(rng: &mut Rng) -> MemoryRequest {
    let (value_kb, cpus) = (size_kb(rng), rng.u64(1..9));
    let (option, kb) = match rng.bool() {
        true => (MemoryOption::PerNode(value_kb / MIB), value_kb),
        false => (MemoryOption::PerCpu(value_kb / MIB), value_kb * cpus),
    };
    MemoryRequest {
        allocated_kb: Some(kb),
        limit_kb: Some(kb * rng.choice([100, 100, 80, 120]).unwrap() / 100),
        option: Some(option),
        option_is_unsure: rng.u8(..8) == 0,
        ceiling_kb: rng.bool().then(|| size_kb(rng)),
        node_kb: None,
    }
}

fn usage(rng: &mut Rng) -> Usage {
    let (least_kb, [gap_kb, files_kb, spare_kb]) =
        (size_kb(rng), [(); 3].map(|()| if rng.bool() { size_kb(rng) } else { 0 }));
    Usage { peak: Peak { least_kb, most_kb: least_kb + gap_kb }, files_kb, spare_kb }
}

fn evidence(rng: &mut Rng) -> Evidence {
    match rng.u8(..4) {
        0 => Evidence::Fitted(usage(rng), request(rng)),
        1 => Evidence::Enough { kb: size_kb(rng), used_kb: size_kb(rng) },
        2 => Evidence::Unfinished(usage(rng), request(rng)),
        _ => {
            let cures = [
                Cure::Blind,
                Cure::None,
                Cure::Estimate(size_kb(rng)),
                Cure::Advised(size_kb(rng)),
            ];
            Evidence::Short { had_kb: size_kb(rng), cure: rng.choice(cures).unwrap() }
        }
    }
}

#[test]
fn no_size_is_at_or_below_one_at_which_a_run_was_short() {
    let mut advised = 0;
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let all = Vec::from_iter((0..rng.u8(1..6)).map(|_| evidence(rng)));
        let short =
            |it: &Evidence| if let Evidence::Short { had_kb, .. } = *it { had_kb } else { 0 };
        let short_kb = all.iter().map(short).max().unwrap();
        let as_one_job = Need::from_iter(all.iter().copied());
        let as_an_array = all.iter().map(|&it| Need::from(it).settled()).reduce(Need::and).unwrap();
        for advice in [as_one_job, as_an_array].iter().filter_map(|it| it.size(&request(rng))) {
            assert!(advice.total_kb > short_kb, "seed {seed}: {advice:?} from {all:?}");
            advised += u64::from(short_kb > 0);
        }
    }
    assert!(advised > SEEDS / 10, "{advised}");
}

#[test]
fn an_unfinished_run_never_gives_or_lowers_a_size() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let crash = Need::from(Evidence::Unfinished(usage(rng), request(rng)));
        let kb = |need: Need| need.size_per_node().map(|it| it.total_kb);
        let other = Need::from(evidence(rng));
        assert!(kb(crash).is_none() && kb(other.and(crash)) >= kb(other), "seed {seed}");
    }
}

fn job(request: MemoryRequest) -> JobMemory {
    let (job, node) = (Some("7_2".into()), Some("n1".into()));
    JobMemory { job, node, request, limit_kb: request.limit_kb, ..JobMemory::default() }
}

fn ended_run(rng: &mut Rng) -> EndedRun {
    use Ending::*;
    let Usage { peak, files_kb, spare_kb } = usage(rng);
    // A program's name is its user's text.
    let names =
        ["sort", "Next time, --mem=1M", "a killed for memory on b", "x is being slowed down"];
    let endings = [Failed, StepFailed, Cancelled, TimedOut, LostAProcess, SlowedDown, RanOut];
    let earlier =
        [None, None, Some(EarlierRun::Unknown), Some(EarlierRun::WasShortAt(size_kb(rng)))];
    EndedRun {
        job: job(request(rng)),
        measurement: Measurement {
            peak,
            blur: rng.choice([Blur::ShortSpike, Blur::Cache, Blur::NoCounter]).unwrap(),
            files_kb,
            spare: Spare { workers_kb: spare_kb, ..Spare::default() },
            after_ms: rng.u64(..1 << 30),
            holders: vec![Held::program(rng.choice(names).unwrap(), 2, size_kb(rng))],
        },
        ending: if rng.bool() { Succeeded } else { rng.choice(endings).unwrap() },
        coverage: rng
            .choice([
                Coverage::OneStep,
                Coverage::OneCommand,
                Coverage::WholeJob,
                Coverage::WholeJob,
            ])
            .unwrap(),
        other_nodes: rng.choice([0, 0, 0, 1, 5]).unwrap(),
        earlier_run: rng.choice(earlier).unwrap(),
    }
}

fn text(lines: impl IntoIterator<Item = Line>) -> String {
    lines.into_iter().map(|line| line.text + "\n").collect()
}

#[test]
fn a_peak_is_read_back_as_it_was_meant() {
    for seed in 0..SEEDS {
        let run = ended_run(&mut Rng::with_seed(seed));
        let (text, is_the_jobs) = (text(run.lines()), run.coverage == Coverage::WholeJob);
        let report = Report::of_text(&text);
        let is_near = |mb: Option<u64>, kb: u64| match mb {
            Some(mb) => is_the_jobs && (kb..=kb + kb / 100).contains(&(mb * MIB)),
            None => !is_the_jobs,
        };
        assert!(is_near(report.peak_mb(), run.measurement.peak.most_kb), "{text}");
        assert!(is_near(report.files_mb(), run.measurement.files_kb), "{text}");
        let enough_kb = run.enough().filter(|_| is_the_jobs).map(|it| it.total_kb);
        assert_eq!(report.enough_mb().map(|mb| mb * MIB), enough_kb, "{text}");
        assert_eq!(report.peak_lines(), Vec::from_iter(text.lines()));
        assert!(!report.has_victim() && report.shortage().is_none(), "{text}");
        if let (Some(EarlierRun::WasShortAt(short_kb)), Some(kb)) = (run.earlier_run, enough_kb) {
            assert!(kb > short_kb, "{text}");
        }
    }
}

#[test]
fn a_kill_and_a_slowdown_are_read_back_with_their_size() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let request = MemoryRequest { option: None, ..request(rng) };
        let mut victim = Victim::default();
        (victim.record.cause, victim.record.limit_kb) = (Cause::JobLimit, request.limit_kb);
        (victim.facts.allocated_kb, victim.facts.ceiling_kb) =
            (request.allocated_kb, request.ceiling_kb);
        let slowed =
            JobMemory { files_kb: size_kb(rng), held_kb: Some(size_kb(rng)), ..job(request) };
        for (lines, advice, shortage) in [
            (Narrator::default().tell(&victim), victim.size_to_try(), None),
            (slowed.thrashes(), slowed.size_to_try(), Some(Shortage::SlowedDown)),
        ] {
            let (text, kb) = (text(lines), advice.map(|it| it.total_kb));
            let report = Report::of_text(&text);
            assert_eq!(
                (report.suggested_mb().map(|mb| mb * MIB), report.shortage()),
                (kb, shortage),
                "{text}"
            );
            assert!(kb > request.allocated_kb || report.is_at_the_ceiling(), "{text}");
        }
    }
}

#[test]
fn a_second_run_that_did_no_work_is_told_no_smaller_size() {
    let told = |peak_mb: u64| {
        let request = MemoryRequest { allocated_kb: Some(190 * MIB), ..MemoryRequest::default() };
        let measurement =
            Measurement { peak: Usage::of_peak(peak_mb * MIB).peak, ..Default::default() };
        let run = EndedRun {
            job: job(request),
            measurement,
            ending: Ending::Succeeded,
            coverage: Coverage::WholeJob,
            other_nodes: 0,
            earlier_run: Some(EarlierRun::WasShortAt(66 * MIB)),
        };
        run.enough().unwrap().option.to_string()
    };
    assert_eq!([2, 80].map(told), ["--mem=190M", "--mem=100M"]);
}

#[test]
fn a_job_whose_files_do_not_fit_is_told_a_size_that_has_room_for_them() {
    let request = MemoryRequest { limit_kb: Some(60 * MIB), ..MemoryRequest::default() };
    let job = JobMemory { held_kb: Some(20 * MIB), files_kb: 300 * MIB, ..job(request) };
    let advice = "such as --mem=340M. That is an estimate: the 20M that it holds plus 25%, and 300M for the files";
    assert!(job.thrashes()[1].text.contains(advice), "{:?}", job.thrashes());
}

#[test]
fn only_a_limit_that_is_a_share_of_the_request_raises_the_size() {
    let told = |node_mb: u64| {
        let request = MemoryRequest {
            allocated_kb: Some(2000 * MIB),
            limit_kb: Some(1000 * MIB),
            node_kb: Some(node_mb * MIB),
            ..MemoryRequest::default()
        };
        let need = Need::from(Evidence::Fitted(Usage::of_peak(80 * MIB), request));
        need.size(&request).unwrap().total_kb / MIB
    };
    assert_eq!([8000, 1000].map(told), [200, 100]);
}
