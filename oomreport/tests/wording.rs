//! The report for each cause, word for word. `cargo insta review` accepts a change.

use insta::assert_snapshot;
use oomparse::{Event, Reader};
use oomreport::{
    Cause, DeviceUse, Growth, MemoryOption, Narrator, Record, Reservation, Role, Size, Tally,
    Victim,
};
use std::time::Duration;

const JOB: &str = "/system.slice/slurmstepd.scope/job_4711";
const GIB: u64 = 1 << 20;

/// A child of task 2, as the plugin has it. `middle` is the log between the usage and the verdict.
fn victim(constraint: &str, middle: &str, rss_kb: u64) -> Victim {
    let usage = match constraint.starts_with("MEMCG") {
        true => format!("memory: usage {0}kB, limit {0}kB, failcnt 1", 16 * GIB),
        false => format!("{} pages RAM", 64 * GIB / 4),
    };
    let reason = if constraint.starts_with("MEMCG") { "Memory cgroup out" } else { "Out" };
    let log = format!(
        "python3 invoked oom-killer: gfp_mask=0xcc0, order=0\n{usage}\n{middle}\n\
         oom-kill:constraint=CONSTRAINT_{constraint},task_memcg={JOB}/step_0/user/task_2,task=python3,pid=4242,uid=1000\n\
         {reason} of memory: Killed process 4242 (python3) total-vm:80000000kB, anon-rss:{rss_kb}kB, file-rss:0kB, \
         shmem-rss:0kB, UID:1000 pgtables:1kB oom_score_adj:0\n"
    );
    let mut victim = victim_in(&log);
    (victim.record.node, victim.record.role) = (Some("node17".into()), Some(Role::Child));
    victim
}

fn victim_in(log: &str) -> Victim {
    let mut found = None;
    Reader::new().feed(log.as_bytes(), |event| {
        if let Event::Kill(kill) = event {
            found = Some(Victim::from_kill(kill));
        }
    });
    found.unwrap()
}

/// The victim's row, and others of `(name, uid, kB)`.
fn table(rss_kb: u64, others: &[(&str, u32, u64)]) -> String {
    let rows = others.iter().map(|(name, uid, kb)| format!("[ 1] {uid} 1 1 {} 0 {name}\n", kb / 4));
    let head = "[ pid ] uid tgid total_vm rss oom_score_adj name";
    format!(
        "{head}\n{}[ 4242] 1000 4242 20000000 {} 0 python3",
        rows.collect::<String>(),
        rss_kb / 4
    )
}

fn at_limit(cgroup: &str, middle: &str, rss_kb: u64) -> Victim {
    victim(&format!("MEMCG,oom_memcg={cgroup}"), middle, rss_kb)
}

fn on_a_full_node(rss_kb: u64, allocated_kb: u64) -> Victim {
    let mut victim =
        victim("NONE,global_oom", &table(rss_kb, &[("secret", 1001, 30 * GIB)]), rss_kb);
    victim.facts.allocated_kb = Some(allocated_kb);
    victim
}

fn filling(unfilled_kb: u64, may_include_idle: bool) -> Reservation {
    Reservation { unfilled_kb, processes: 1, was_seen_filling: true, may_include_idle }
}

fn told(victims: &[Victim]) -> String {
    let mut narrator = Narrator::default();
    victims.iter().flat_map(|victim| narrator.tell(victim)).map(|line| line.text + "\n").collect()
}

fn explained(victim: &Victim) -> String {
    Narrator::default().explain(victim).into_iter().map(|line| line.text + "\n").collect()
}

#[test]
fn a_jobs_limit_is_explained_once() {
    let mut task = at_limit(JOB, &table(15 * GIB, &[]), 15 * GIB);
    task.record.role = Some(Role::Task);
    assert_snapshot!(told(&[task, at_limit(JOB, "", GIB), Record::default().into()]));
}

#[test]
fn each_option_to_raise() {
    let options = [
        MemoryOption::PerNode(16_384),
        MemoryOption::PerCpu(4000),
        MemoryOption::PerGpu(8192),
        MemoryOption::PerNode(0),
    ];
    let report = |option| {
        let mut victim = at_limit(JOB, "", 15 * GIB);
        (victim.facts.option, victim.facts.has_gpus) =
            (Some(option), matches!(option, MemoryOption::PerGpu(_)));
        explained(&victim)
    };
    assert_snapshot!(options.map(report).join("\n"));
}

#[test]
fn a_steps_limit() {
    let report = |job_limit_kb| {
        let mut victim = at_limit(&format!("{JOB}/step_0/user"), "", 15 * GIB);
        victim.facts.job_limit_kb = job_limit_kb;
        explained(&victim)
    };
    assert_snapshot!(
        [Some(128 * GIB), Some(20 * GIB), Some(16 * GIB), None].map(report).join("\n")
    );
}

#[test]
fn what_held_the_memory() {
    let stats = |shmem: u64, kernel: u64| {
        format!("Memory cgroup stats for {JOB}:\nshmem {}\nkernel {}\n", shmem << 30, kernel << 30)
    };
    let workers =
        [("worker", 1000, 3 * GIB), ("worker", 1000, 3 * GIB), ("slurmstepd", 0, 4 * GIB)];
    let forked = [("worker", 1000, 10 * GIB); 8];
    let cases = [
        (stats(0, 0), &workers[..]),
        (stats(0, 0), &forked),
        (stats(12, 0), &[]),
        (stats(0, 12), &[]),
    ];
    let report = |(stats, others): (String, _)| {
        explained(&at_limit(JOB, &(stats + &table(4 * GIB, others)), 4 * GIB))
    };
    assert_snapshot!(cases.map(report).join("\n"));
}

#[test]
fn a_cgroup_above_the_job_shows_no_processes() {
    assert_snapshot!(explained(&at_limit(
        "/system.slice",
        &table(GIB, &[("secret", 1001, 9 * GIB)]),
        GIB
    )));
}

#[test]
fn the_node_ran_out() {
    let mut measured = on_a_full_node(GIB, 8 * GIB);
    measured.facts.job_peak_kb = Some(2 * GIB);
    let mut freed = on_a_full_node(28 * GIB, 60 * GIB);
    freed.facts.job_held_kb = Some(28 * GIB);
    let cases = [
        freed,
        on_a_full_node(40 * GIB, 4 * GIB),
        on_a_full_node(10 * GIB, 4 * GIB),
        on_a_full_node(50 * GIB, 60 * GIB),
        on_a_full_node(GIB, 8 * GIB),
        measured,
    ];
    assert_snapshot!(cases.each_ref().map(explained).join("\n"));
}

#[test]
fn numa_nodes_ran_out() {
    let mut victim = victim("CPUSET,nodemask=(null),cpuset=x,mems_allowed=0-1,global_oom", "", GIB);
    victim.facts.has_gpus = true;
    assert_snapshot!(explained(&victim));
}

#[test]
fn a_group_went_together() {
    let (mut member, mut group) = (at_limit(JOB, "", GIB), oomreport::Group::default());
    group.first_pid = Some(4242);
    (member.record.pid, member.facts.group) = (Some(4243), Some(group));
    assert_snapshot!(told(&[at_limit(JOB, "", 15 * GIB), member]));
}

#[test]
fn little_is_known() {
    let mut counted = Victim::default();
    (counted.record.task, counted.record.node) = (Some(3), Some("node17".into()));
    let [mut bare, mut global, mut manual] = std::array::from_fn(|_| counted.clone());
    (bare.record.cause, global.facts.not_a_limit, manual.facts.manual) =
        (Cause::CgroupLimit, true, true);
    assert_snapshot!(
        [told(&[counted]), explained(&bare), explained(&global), explained(&manual)].join("\n")
    );
}

#[test]
fn a_flood() {
    let line = |tasks: &[Option<u32>]| {
        let mut tally = Tally::default();
        tasks.iter().for_each(|&task| tally.add(task, None));
        tally.line("node17").text
    };
    let scattered: Vec<_> = (0..5000).map(|task| Some(task * 2)).collect();
    assert_snapshot!(
        [
            &[Some(4)][..],
            &[Some(7), Some(0), Some(1), Some(1), Some(2), None],
            &[None, None],
            &scattered
        ]
        .map(line)
        .join("\n")
    );
}

#[test]
fn a_floods_summary_has_names_and_a_running_total() {
    let mut tally = Tally::after(8);
    for name in ["a", "b", "b", "c", "c", "c", "d", "--mem=1M", "--mem=1M"] {
        tally.add(Some(0), Some(name));
    }
    let expected = "in task 0: 3 x c, 2 x --mem 1M, 2 x b and 2 others. That makes 17 so far.";
    assert!(tally.line("node17").text.ends_with(expected), "{:?}", tally.line("node17"));
}

#[test]
fn a_kill_after_a_quiet_minute_is_explained_again() {
    let at = |seconds: i64| {
        let mut victim = at_limit(JOB, "", GIB);
        victim.record.time = jiff::Timestamp::from_second(seconds).ok();
        victim
    };
    let counts = |seconds: &[i64]| {
        let report = told(&Vec::from_iter(seconds.iter().copied().map(at)));
        ["Ask for more", "may be incomplete"].map(|text| report.matches(text).count())
    };
    assert_eq!((counts(&[0, 50, 100, 150]), counts(&[0, 1, 130])), ([1, 1], [2, 2]));
}

#[test]
fn each_growth_and_each_basis_of_an_estimate() {
    let report = |change: fn(&mut Victim)| {
        let mut victim = at_limit(JOB, "", 15 * GIB);
        victim.record.role = Some(Role::Task);

        change(&mut victim);
        explained(&victim)
    };
    let cases: [fn(&mut Victim); 8] = [
        |it| {
            it.facts.growth = Some(Growth::Allocation { kb: 60 * GIB });
            it.facts.reservation = Some(filling(45 * GIB, false));
        },
        |it| it.facts.growth = Some(Growth::Sudden { kb: 9 * GIB, ms: 1250 }),
        |it| it.facts.growth = Some(Growth::Workers { started: 6, ms: 200_000 }),
        |it| {
            it.facts.growth = Some(Growth::Steady { kb: 10 * GIB, ms: 36_000_000 });
            it.facts.time_left_s = Some(4 * 3600);
        },
        |it| it.facts.java_heap_kb = Some(24 * GIB),
        |it| it.facts.java_heap_kb = Some(200 * GIB),
        |it| it.facts.reservation = Some(filling(900 * GIB, true)),
        |it| (it.facts.ceiling_kb, it.record.rss_kb) = (Some(20 * GIB), Some(17 * GIB)),
    ];
    assert_snapshot!(cases.map(report).join("\n"));
}

#[test]
fn slurms_own_ceiling_counts_if_the_node_has_that_much() {
    let suggested_gib = |ceiling_gib: Option<u64>| {
        let mut victim = at_limit(JOB, "", 15 * GIB);
        (victim.facts.node_kb, victim.facts.ceiling_kb) =
            (Some(40 * GIB), ceiling_gib.map(|it| it * GIB));
        victim.update_suggestion();
        victim.record.suggested_mem_kb.map(|kb| kb / GIB)
    };
    let ceilings = [Some(39), Some(500), None, Some(16)];
    assert_eq!(ceilings.map(suggested_gib), [Some(39), Some(36), Some(36), None]);
}

#[test]
fn without_evidence_no_size_is_above_three_times_the_limit() {
    for limit_mib in (10..3000).chain((3000..3_000_000).step_by(997)) {
        let mut victim = Victim::default();
        (victim.record.cause, victim.record.limit_kb) = (Cause::JobLimit, Some(limit_mib << 10));
        victim.update_suggestion();
        let suggested_mib = victim.record.suggested_mem_kb.unwrap() >> 10;
        assert!((limit_mib * 28..=limit_mib * 30).contains(&(suggested_mib * 10)), "{limit_mib}");
    }
}

#[test]
fn devices() {
    let device = |index, more: &str| {
        let line = format!(
            r#"{{"vendor":"nvidia","index":{index},"name":"H100\u001b",{more},"in_step":true}}"#
        );
        DeviceUse::parse(line.as_bytes())
    };
    let healthy =
        device(0, r#""memory_used_kb":11534336,"memory_total_kb":83886080,"fault":null"#).unwrap();
    let faulty = device(1, r#""memory_used_kb":null,"fault":"fallen off the bus""#).unwrap();
    let line = |devices: &[DeviceUse]| {
        DeviceUse::line(devices, "node17", Duration::from_millis(240), true).map(|line| line.text)
    };
    assert_eq!((device(2, r#""memory_used_kb":null"#), line(&[])), (None, None));
    assert!(line(&vec![healthy.clone(); 64]).unwrap().len() < 1000);
    assert_snapshot!(line(&[healthy, faulty]).unwrap());
}

#[test]
fn sizes_round_down() {
    assert_eq!(
        [1023, 1024, GIB - 1, 12 * GIB - 1, 1536 * GIB].map(|kb| Size::kb(kb).to_string()),
        ["1023K", "1M", "1023M", "11.9G", "1.5T"]
    );
}

#[test]
fn any_text_makes_valid_json() {
    let (mut record, mut line) = (Record::default(), Vec::new());
    record.comm = Some("\"\\\n\0é".into());
    record.write_json(&mut line);
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&line).unwrap()["comm"], "\"\\\n\0é");
}

/// The list of what a job of 16G held. `others` are `(name, private, mapped files)`. All are in GiB.
fn held(stats: [u64; 3], own: u64, others: &[(&str, u64, u64)], has_anon: bool) -> String {
    let [anon, file, shmem] = stats.map(|gib| gib << 30);
    let mut log =
        format!("Memory cgroup stats for {JOB}:\nanon {anon}\nfile {file}\nshmem {shmem}\n");
    let column = |text: String| if has_anon { text } else { String::new() };
    log +=
        &format!("[ pid ] uid tgid total_vm rss {}oom_score_adj name", column("rss_anon ".into()));
    let rows = others.iter().map(|&(name, anon, file)| (1, name, anon, file));
    for (pid, name, anon, file) in rows.chain([(4242, "python3", own, 0)]) {
        let (rss, anon) = ((anon + file) * GIB / 4, column(format!("{} ", anon * GIB / 4)));
        log += &format!("\n[ {pid}] 1000 {pid} 20000000 {rss} {anon}0 {name}");
    }
    let report = explained(&at_limit(JOB, &log, own * GIB));
    let list = report.lines().find_map(|line| line.split_once("then held: ")).unwrap().1;
    list.replace("shared memory or files in tmpfs such as /dev/shm", "tmpfs")
}

#[test]
fn mapped_files_are_no_programs_share() {
    let readers = [("reader", 3, 6), ("reader", 3, 6)];
    assert_eq!(held([16, 0, 0], 10, &readers, true), "python3 10G; 2 x reader 6G.");
    assert_eq!(held([16, 0, 0], 10, &readers, false), "python3 10G; 2 x reader about 6G.");
}

#[test]
fn further_programs_are_counted() {
    let others = [("a", 4, 0), ("b", 3, 0), ("c", 2, 0), ("d", 1, 0), ("e", 1, 0)];
    assert_eq!(held([16, 0, 0], 5, &others, true), "python3 5G; a 4G; b 3G; 3 other processes 4G.");
}

#[test]
fn what_stale_statistics_leave_out_is_unaccounted_for() {
    assert_eq!(held([2, 14, 14], 2, &[], true), "python3 2G; tmpfs 14G.");
    assert_eq!(held([2, 4, 4], 2, &[], true), "python3 2G; tmpfs 4G; unaccounted for 10G.");
    assert_eq!(held([0, 0, 0], 2, &[], true), "python3 2G; unaccounted for 14G.");
    assert_eq!(held([2, 15, 15], 2, &[], true), "python3 2G; tmpfs 14G.");
}

#[test]
fn kernel_memory_gets_no_size_also_when_the_statistics_are_stale() {
    for (kernel, shmem, has_size) in [(4u64, 0u64, false), (4, 6, true), (1, 0, true)] {
        let (kernel, shmem) = (kernel << 30, shmem << 30);
        let stats = format!(
            "Memory cgroup stats for {JOB}:\nanon 0\nfile {shmem}\nshmem {shmem}\nkernel {kernel}"
        );
        assert_eq!(at_limit(JOB, &stats, 2 * GIB).record.suggested_mem_kb.is_some(), has_size);
    }
}

#[test]
fn slurmstepd_is_named_for_what_it_is() {
    let mut victim = at_limit(JOB, "", GIB);
    victim.record.comm = Some("slurmstepd".into());
    (victim.record.uid, victim.record.task) = (Some(0), None);
    assert!(told(&[victim]).contains("was slurmstepd, the part of Slurm that runs step 4711.0.\n"));
}

#[test]
fn slurmstepds_address_space_is_no_need_of_the_job() {
    let victim = victim_in(&format!(
        "slurmstepd invoked oom-killer: gfp_mask=0xcc0, order=0\nmemory: usage 61440kB, limit 61440kB, failcnt 1\n\
         oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg={JOB},task_memcg={JOB}/step_0/slurm,task=slurmstepd,pid=1475,uid=0\n\
         Memory cgroup out of memory: Killed process 1475 (slurmstepd) total-vm:544472kB, anon-rss:1188kB, \
         file-rss:6972kB, shmem-rss:0kB, UID:0 pgtables:120kB oom_score_adj:-999\n"
    ));
    assert_eq!((victim.facts.reservation, victim.record.suggested_mem_kb), (None, Some(171 << 10)));
}

#[test]
fn an_old_kernels_cache_may_be_tmpfs() {
    let stats = format!("Memory cgroup stats for {JOB}: cache:{}KB rss:{}KB", 12 * GIB, 4 * GIB);
    let report = explained(&at_limit(JOB, &stats, 4 * GIB));
    assert!(report.contains("held: python3 4G; shared memory or cached files 12G."), "{report}");
}

/// A job of 16G whose victim held 1G itself. The statistics are in GiB.
fn with_stats(stats: &[(&str, u64)], has_gpus: bool) -> Victim {
    let lines = stats.iter().map(|(key, gib)| format!("{key} {}\n", gib << 30));
    let mut victim = at_limit(
        JOB,
        &format!("Memory cgroup stats for {JOB}:\nanon {}\n{}", 1 << 30, String::from_iter(lines)),
        GIB,
    );
    (victim.facts.has_gpus, victim.facts.allocated_kb) = (has_gpus, Some(16 * GIB));
    victim
}

#[test]
fn cudas_managed_memory_is_cured_by_a_larger_request_and_the_kernels_own_is_not() {
    let helps = |slab, has_gpus| {
        with_stats(&[("file", 0), ("kernel", 15), ("slab", slab)], has_gpus).more_memory_helps()
    };
    assert_eq!(
        [helps(1, true), helps(14, true), helps(1, false)],
        [Some(true), Some(false), Some(false)]
    );
}

#[test]
fn pinned_memory_and_dirty_pages_are_called_what_they_are() {
    let pinned = explained(&with_stats(&[("file", 15), ("shmem", 15)], true));
    assert!(
        pinned.contains("shared memory, such as pinned GPU buffers or files in /dev/shm, 15G"),
        "{pinned}"
    );
    let dirty =
        with_stats(&[("file", 15), ("shmem", 0), ("file_dirty", 9), ("file_writeback", 6)], false);
    assert!(
        explained(&dirty).contains("data not yet written to disk 15G")
            && dirty.size_to_try().is_none()
    );
}

#[test]
fn swap_is_named_and_is_part_of_the_size() {
    let victim = at_limit(
        JOB,
        &format!("swap: usage {}kB, limit 9007199254740988kB, failcnt 0", 40 * GIB),
        15 * GIB,
    );
    assert!(
        explained(&victim).contains("It held 16G in memory and 40G in swap.")
            && victim.record.suggested_mem_kb > Some(56 * GIB)
    );
}

#[test]
fn a_cgroup_that_the_kernel_has_filled_is_not_told_to_raise_its_limit() {
    let log = "memory: usage 1048576kB, limit 1048576kB, failcnt 1\nkmem: usage 1040000kB, limit 9007199254740988kB, failcnt 0\n\
               oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/pod,task_memcg=/pod,task=a,pid=7,uid=0\n\
               Memory cgroup out of memory: Killed process 7 (a) total-vm:9000kB, anon-rss:900kB, file-rss:0kB, shmem-rss:0kB, UID:0 pgtables:1kB oom_score_adj:0\n";
    assert!(explained(&victim_in(log)).contains("a higher limit is unlikely to help"));
}

#[test]
fn other_cures_follow_from_the_evidence() {
    let stats = format!("Memory cgroup stats for {JOB}:\nanon {}\n", 16u64 << 30);
    let workers = table(7 * GIB, &[("python3", 1000, 8 * GIB), ("python3", 1000, GIB)]);
    let report = |change: fn(&mut Victim)| {
        let mut victim = at_limit(JOB, &(stats.clone() + &workers), 7 * GIB);
        change(&mut victim);
        explained(&victim)
    };
    type Change = fn(&mut Victim);
    let cases: [(Change, &str); 4] = [
        (
            |it| it.record.rank = Some(1),
            "Or spread the ranks over more nodes: there were 3 x python3.",
        ),
        (|it| it.facts.consumers[0].parent_kb = Some(GIB), "of the 3 x python3, 2 were workers."),
        (
            |it| it.facts.tunables = vec!["sort -S".into(), "parallel -j".into()],
            "Or lower the value of `sort -S` or `parallel -j`.",
        ),
        (
            |it| it.facts.growth = Some(Growth::Steady { kb: GIB, ms: 3000 }),
            "a second for 3.0 s.\n",
        ),
    ];
    for (change, sentence) in cases {
        assert!(report(change).contains(sentence), "{}", report(change));
    }
}
