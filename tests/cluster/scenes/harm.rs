//! Does the plugin cost a job a second process? Paired runs with huge pages on, for `make soak`.
//!
//! Each paired script prints a line `WAY lost N` per run: how many innocent processes did not live to its end.
//! The guest's console has them as they come.

use super::programs::JOBS;
use super::retry::STAGES;
use super::run::WITHOUT_PLUGIN;
use crate::guest::{cell, is_v1};
use crate::judge::Run;
use std::collections::BTreeMap;

const WAYS: [&str; 3] = ["no_plugin", "plugin", "library_alone"];

/// Two jobs of each way run side by side, and one with the plugin has `--oom-peak`. The order in which they start turns with each round.
const NEIGHBOURS: &str = r#"measure_harm; ways=(no_plugin plugin library_alone)
    has_lines() { (($(wc -l <ready) >= $1)); }
    for ((round = 0; round < RUNS / 2; round++)); do
        install -m 666 /dev/null ready; exec 5>grow 6>over; flock 5; flock 6; jobs=()
        for turn in 0 1 2; do
            way=${ways[(round + turn) % 3]}; $way
            for twin in a b; do
                peak=; [[ $way$twin != pluginb ]] || peak=--oom-peak
                as alice timeout -k 5 90 srun $peak -n4 --mem=100 neighbour >out-$way-$twin 2>/dev/null 5>&- 6>&- & jobs+=($!)
            done
            await has_lines $((8 * (turn + 1)))
        done
        busy CONT; (limit $BASHPID 8M; HOG_NAME=stranger exec choom -n 0 hog 20); sleep 1.4
        flock -u 5; await eval '! pgrep -x grower >/dev/null'; sleep 0.5
        flock -u 6; busy STOP; wait "${jobs[@]}"
        for out in out-*; do way=${out#out-}; echo ${way%-?} lost $((3 - $(grep -c intact $out))); done | tee /dev/console
    done 2>/dev/null"#;

/// One storm at a time. Side by side they kill each other's parents, also with no plugin: a write to a
/// shared disk can be charged to another job. It goes on until each way has had its 1,000 kills.
const STORMS: &str = r#"measure_harm; declare -A kills; ways=(no_plugin plugin library_alone)
    for ((round = 0; kills[no_plugin] < 1000 || kills[plugin] < 1000 || kills[library_alone] < 1000; round++)); do
        for turn in 0 1 2; do
            way=${ways[(round + turn) % 3]}; $way; exec 5>go; flock 5
            as alice timeout -k 5 200 srun --mem=30 sh -c 'head -c 23M /dev/zero >/dev/shm/ballast
                echo $SLURM_JOB_ID >job; exec flock -sF go hog-storm 170' >out 2>/dev/null 5>&- &
            await test -s job; busy CONT; flock -u 5; wait; busy STOP; idle
            ((kills[$way] += $(grep -c "^[0-9]* $(<job) " /scene/roll)))
            echo $way lost $((1 - $(grep -c intact out))) | tee /dev/console
            rm job /dev/shm/ballast
        done
    done"#;

/// A line of the trace starts with `NAME-PID`.
fn thread_name(invoker: &str) -> &str {
    let thread = invoker.split(" [").next().unwrap();
    thread.rsplit_once('-').unwrap().0
}

/// `innocent` is the name of the processes that should have lived.
fn compare(run: &Run, innocent: &str, least_runs: usize) {
    let [without, with, alone] = WAYS.map(|way| {
        let start = format!("{way} lost ");
        let losses = run.stdout.lines().filter_map(|line| line.strip_prefix(&start)?.parse().ok());
        let losses: Vec<usize> = losses.collect();
        assert!(losses.len() >= least_runs, "{way} had {} runs", losses.len());
        eprint!(
            "\n  {way}: {} second victims in {} runs",
            losses.iter().sum::<usize>(),
            losses.len()
        );
        losses.iter().sum::<usize>()
    });
    let by_kernel = run.victims.iter().filter(|it| it.line.contains(&format!(" ({innocent}) ")));
    let mut by_thread = BTreeMap::<_, usize>::new();
    for invoker in &run.invokers {
        *by_thread.entry(thread_name(invoker)).or_default() += 1;
    }
    eprintln!("\n  {} kills, by the thread that invoked them: {by_thread:?}", run.victims.len());
    for victim in by_kernel.clone() {
        let pid = format!("pid={}", victim.pid);
        let names_it = |line: &&String| line.split_whitespace().any(|word| word == pid);
        let invokers = run.invokers.iter().filter(names_it).map(|line| thread_name(line));
        eprintln!("  the kill of {innocent}, {pid}, was invoked by {:?}", Vec::from_iter(invokers));
    }
    assert!(by_kernel.count() <= without + with + alone, "a victim is not accounted for");
    assert!(run.invokers.len() >= run.victims.len(), "the trace lacks kills");
    let ours = run.invokers.iter().find(|invoker| invoker.starts_with("oom-"));
    assert_eq!(ours, None, "a process of ours invoked the killer");
    assert!(with <= without, "more second victims with the plugin");
    assert!(alone <= without, "more second victims with the library alone");
}

fn runs_each_way() -> usize {
    let usual = if cell().starts_with("22.05") { 40 } else { 100 };
    std::env::var("RUNS").map_or(usual, |runs| runs.parse().unwrap())
}

scene!(
    neighbours,
    seconds = 7200,
    NEIGHBOURS.replace("RUNS", &runs_each_way().to_string()),
    |run| {
        compare(&run, "innocent", runs_each_way());
        let recorded = run.records.iter().filter(|record| record["task"] == 3).count();
        assert_eq!(
            recorded,
            2 * runs_each_way(),
            "each grower of a job with the plugin has its record"
        );
    }
);

scene!(storms, seconds = 7200, STORMS, |run| {
    compare(&run, "storm-parent", 6);
    assert!(run.records.len() >= 2000);
});

// `--no-requeue` leaves a plain stop, and the file for the epilog has its judgement.
scene!(
    races,
    from = "22.05",
    seconds = 3600,
    format!(
        "measure_harm; plugin epilog; undo rm -r /run/oom-detect-jobs; {STAGES}; busy CONT
         for kind in ${{!stages[@]}}; do for ((round = 0; round < {}; round++)); do
             submit --mem=70 --oom-retry --no-requeue $kind $kind$round; await has_left $job
             judged=$(jq -r 'select(.retry) | .handoff.script | if type == \"object\" then \"still\" else \"unsure\" end' /run/oom-detect-jobs/$job.*/batch)
             echo $kind ${{judged:-unsure}} $(ls $kind$round.* 2>&- | grep -cv txt) | tee /dev/console
         done; done",
        races_of_each_kind()
    ),
    |run| {
        for kind in ["script", "pipeline", "background", "srun"] {
            let count = |end: &str| run.stdout.lines().filter(|line| line.starts_with(&format!("{kind} {end}"))).count();
            eprint!("\n  {kind}: {} of {} stood still, and {} others ran no next line ", count("still"), count(""), count("unsure 0"));
            assert_eq!((count(""), count("still")), (races_of_each_kind(), count("still 0")), "{kind}");
            assert!(is_v1() || count("still") * 10 >= count("") * 9, "{kind}");
        }
    }
);

fn races_of_each_kind() -> usize {
    if cell() == "24.11" { 25 } else { 10 }
}

// Each kill comes while slurmstepd may still be passing on the line about the one before.
scene!(
    short_storms,
    from = "26.05",
    seconds = 7200,
    r#"trace_invokers; ways=(no_plugin plugin)
     for round in {1..200}; do for turn in 0 1; do
         way=${ways[(round + turn) % 2]}; $way
         as alice timeout -k 5 100 srun --mem=30 sh -c 'head -c 23M /dev/zero >/dev/shm/ballast; echo $SLURM_JOB_ID; exec hog-storm 12' >out 2>/dev/null
         echo $way $(head -n1 out) lost $((1 - $(grep -c intact out))) | tee /dev/console; rm -f /dev/shm/ballast
     done; done"#,
    |run| {
        let jobs = |way| {
            Vec::from_iter(
                run.stdout.lines().filter_map(|line| line.strip_prefix(way)?.split_once(" lost ")),
            )
        };
        let [without, with] = ["no_plugin ", "plugin "].map(jobs);
        let lost = |jobs: &[(&str, &str)]| jobs.iter().filter(|(_, lost)| *lost != "0").count();
        eprintln!(
            "\n  parents lost in 200 storms: {} with no plugin, {} with it",
            lost(&without),
            lost(&with)
        );
        assert_eq!((without.len(), with.len()), (200, 200));
        let has_the_plugin = |job: &str| with.iter().any(|(its, _)| *its == job);
        let recorded = |pid: u64| run.records.iter().any(|record| record["pid"] == pid);
        let theirs = run
            .victims
            .iter()
            .filter(|it| run.truth(it.pid).is_some_and(|truth| has_the_plugin(&truth[0])));
        assert!(run.records.len() >= theirs.count(), "a record is lost");
        for parent in
            run.victims.iter().filter(|it| it.line.contains(" (storm-parent) ") && recorded(it.pid))
        {
            let names_it = |line: &&String| {
                line.split_whitespace().any(|word| word == format!("pid={}", parent.pid))
            };
            let invokers =
                Vec::from_iter(run.invokers.iter().filter(names_it).map(|line| thread_name(line)));
            assert!(
                invokers.iter().all(|name| name.contains("storm")),
                "{invokers:?} cost {parent:?}"
            );
        }
    }
);

// slurmstepd allocates when the stopped task ends. Only in a few runs is the victim's memory not yet free by then.
scene!(
    stops,
    seconds = 1800,
    "for run in {1..150}; do
         as alice timeout -k 5 30 srun --mem=100 --oom-action=stop sh -c 'hog 900; sleep 1000'
     done; scancel --user=alice",
    |run| {
        let second = run.victims.iter().find(|victim| !victim.line.contains(" (hog) "));
        assert!(second.is_none(), "a stop cost {second:?}");
        assert_eq!(run.is_exact().stderr.matches("The step is stopped now").count(), 150);
    }
);

// One task ends while the other fills the job, a little later in each round. Slurm then loses slurmstepd in a
// few runs of a hundred, also with no plugin, and srun hangs.
scene!(
    a_task_ends_in_the_moment_of_a_kill,
    from = "26.05",
    seconds = 3600,
    r#"reconfigure SlurmdParameters=config_overrides,contain_spank; trace_invokers
     losses() { grep -c 'Killed process .* (slurmstepd)' /scene/kmsg; }
     for ms in {000..198..2}; do for way in no_plugin plugin; do
         $way; before=$(losses); : >ended
         { srun -n2 --mem=60 sh -c '[ $SLURM_PROCID = 1 ] && exec hog 400; exec sleep 0.'$ms; echo >ended; } &>/dev/null &
         await eval '[[ -s ended ]] || (($(losses) > before))'; idle; wait
         echo $way lost $(($(losses) - before)) | tee /dev/console
     done; done"#,
    |run| {
        let [without, with] = ["no_plugin", "plugin"].map(|way| {
            assert_eq!(run.stdout.lines().filter(|line| line.starts_with(way)).count(), 100);
            run.stdout.lines().filter(|line| *line == format!("{way} lost 1")).count()
        });
        eprintln!("\n  slurmstepd lost in 100 runs: {without} with no plugin, {with} with it");
        // Three standard deviations of the difference between two such counts.
        assert!(with as f64 <= without as f64 + 3.0 * ((with + without) as f64).sqrt());
        assert!(!run.invokers.iter().any(|invoker| invoker.starts_with("oom-")));
        assert_eq!(run.records.iter().filter(|record| record["comm"] == "hog").count(), 100);
    }
);

// A job that was requeued is cancelled in Slurm's pause, since only the decision counts here.
scene!(
    real_programs_ten_at_once_are_retried,
    from = "22.05",
    seconds = 3600,
    format!(
        "plugin max_retries=2; {JOBS}; names=(${{!halves[@]}}); count={}
         for ((n = 0; n < count; n++)); do
             start ${{names[n % 8]}}
             ((n % 10 == 9)) || continue
             until [[ -z $(squeue -h -O 'RestartCnt:0' | grep -x 0) ]] && ! pgrep oom-detect-help >/dev/null; do sleep 1; done
             scancel -u alice; await_all_jobs; rm -f *.zst
         done
         for out in *.run1; do echo ${{out%%-*}} retried $(grep -c ^continued $out); done
         for out in *.out; do echo ${{out%%-*}} refused $(tail -n12 $out); done",
        if cell() == "24.11" { 100 } else { 40 }
    ),
    |run| {
        let least = if cell() == "24.11" { 95 } else if is_v1() { 36 } else { 38 };
        let retried = run.stdout.matches(" retried ").count();
        let refusals = Vec::from_iter(run.stdout.lines().filter(|it| it.contains(" refused ")));
        eprintln!("\n  {retried} were retried. {refusals:#?}");
        assert_eq!(run.stdout.matches(" retried 0").count(), retried, "a script had continued");
        assert!(retried >= least);
    }
);

// The group kill ends a task's small processes while its victim still holds the memory, and slurmstepd then wakes.
scene!(
    stops_of_several_tasks,
    seconds = 1800,
    r#"measure_harm; losses() { grep -c 'Killed process .* (slurmstepd)' /scene/kmsg; }
     for run in {1..60}; do
         before=$(losses); : >ended
         { srun -n3 --mem=100 --oom-action=stop sh -c '[ $SLURM_PROCID = 1 ] && sleep 0.3 && hog 900; sleep 1000'; echo >ended; } &
         await eval '[[ -s ended ]] || (($(losses) > before))'; idle; wait
     done; losses"#,
    |run| {
        assert_eq!(run.stdout, "0\n", "slurmstepd was lost");
        assert_eq!(run.stderr.matches("The step is stopped now").count(), 60);
    }
);

// Each victim has a small neighbour, which a second kill would take. Half of the victims are a child of the command.
scene!(
    run_costs_the_job_no_process,
    from = "22.05",
    seconds = 1800,
    format!(
        r#"{WITHOUT_PLUGIN}; measure_harm; busy CONT
         for round in {{1..5}}; do for twin in {{1..4}}; do
             srun --mem=40 sh -c 'sleep 1000 & for turn in 1 2 3 4 5; do oom-detect run hog 100; oom-detect run sh -c "hog 100; sleep 0.2"; done; kill $!' &
         done; wait; done; busy STOP"#
    ),
    |run| {
        let own = run.invokers.iter().filter(|it| thread_name(it).starts_with("oom-"));
        let others = run.victims.iter().filter(|it| !it.line.contains(" (hog) "));
        let reports = run.stderr.matches("killed for memory on").count();
        // Whoever allocates at the limit calls the killer. For the first victim, that changes nothing.
        eprint!("run called the killer for {} of the victims ", own.count());
        assert_eq!((run.victims.len(), others.count(), reports), (200, 0, 200));
    }
);

scene!(
    run_names_a_victim_that_has_lived_for_5_s,
    from = "22.05",
    seconds = 1800,
    format!(
        r#"{WITHOUT_PLUGIN}; /opt/guest/jobs/make-data lines.txt big.bin
         late() {{ echo "(sleep 5; cat /opt/data/$1) | $2 | wc -c"; }}
         scripts=("$(late lines.txt 'sort -S 200M')" "$(late big.bin 'xz -T2 -6')" "$(late big.bin 'zstd -T2 --long=27')"
             "python3 -c 'import time; time.sleep(5); bytearray(b\"x\") * (300 << 20)' | cat")
         for round in {{1..10}}; do
             for n in {{0..9}}; do srun --mem=40 oom-detect run --peak=no sh -c "${{scripts[(round + n) % 4]}}; sleep 1" >/dev/null 2>err-$round-$n & done; wait
         done; cat err-* >&2"#
    ),
    |run| {
        let pids = run
            .stderr
            .lines()
            .filter_map(|it| it.strip_prefix("oom-detect: pid ")?.split_once(' '));
        let is_right =
            |pid: &str| run.victims.iter().any(|it| it.line.contains(&format!("process {pid} (")));
        let (right, wrong): (Vec<_>, Vec<_>) = pids.partition(|(pid, _)| is_right(pid));
        let own = run.victims.iter().filter(|it| it.line.contains(" (oom-detect) ")).count();
        eprint!(
            "{} of 100 named rightly, {} wrongly; {} victims, {own} of them run ",
            right.len(),
            wrong.len(),
            run.victims.len()
        );
        assert!(run.victims.len() >= 100 && right.len() >= 95);
        assert!(wrong.iter().all(|(_, rest)| rest.contains("probably")));
    }
);
