//! The manual's commands for a cluster, as they stand there.

use crate::guest::cell;

/// The commands of the block that has this text, but for those that need an RPM system.
fn block(page: &str, text: &str) -> String {
    let page =
        std::fs::read_to_string(format!("{}/docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let block = page.split("```").skip(1).step_by(2).find(|block| block.contains(text)).unwrap();
    let (kind, lines) = block.split_once('\n').unwrap();
    let prompt = if kind.starts_with("console") { "$ " } else { "" };
    let commands = lines.lines().filter_map(|line| line.strip_prefix(prompt));
    commands
        .filter(|command| !command.contains("dnf "))
        .map(|command| format!("{command}\n"))
        .collect()
}

fn script() -> String {
    [
        "accounting; no_plugin; dpkg --purge oom-detect >/dev/null; undo dpkg -i /opt/guest/oom-detect.deb '>/dev/null'
         undo rm -rf /shared /var/log/kern.log /etc/slurm/plugstack.conf.d
         install -D /opt/guest/oom-detect.deb target/packages/oom-detect_1+slurm24.11_amd64.deb
         echo $'#!/bin/sh\\nsrun --mem=60 hog 400' >job.sh; echo '#!/usr/bin/python3' | install /dev/stdin pool.py
         sudo() { if [[ $* == 'apt remove '* ]]; then \"$@\" <<<y; else \"$@\"; fi; }
         trap 'echo \"failed: $BASH_COMMAND\"' ERR\n",
        &block("install", "apt install"),
        &block("install", "doctor --try"),
        &block("install", "scontrol reconfigure"),
        "plugin epilog peaks=/var/log/oom-detect/peaks.jsonl; reconfigure FirstJobId=4711\n",
        &block("stop-and-retry", "job 4711"),
        &block("reading-a-report", "--oom-warn="),
        "job=4711; drain_queue; journalctl --sync; journalctl -o short-iso >/var/log/kern.log\n",
        "sacct -j 4711 -X -o SystemComment%120; srun --oom-peak true\n",
        &block("explain", "explain slurm-4711.out"),
        &block("explain", "explain --job"),
        &block("command", "summary --by node"),
        &block("command", "mkdir -p"),
        &block("command", "week.html"),
        &block("peak", "month.html"),
        "grep -c 'class=.bars' 4711.html week.html month.html; grep ^oom_all_kills oom.prom
         echo $'\\x1f\\x8b is cut' >/shared/oom/node1/kills.jsonl.9.gz; trap - ERR\n",
        &block("command", "week.html"),
        "grep ^oom_input_ok oom.prom; trap 'echo \"failed: $BASH_COMMAND\"' ERR; plugin epilog devices\n",
        &block("devices", "systemctl enable"),
        &block("install", "apt remove"),
    ]
    .concat()
}

scene!(every_command_works, when = cell() == "24.11", seconds = 600, script(), |run| {
    assert!(!run.stdout.contains("failed: "));
    run.prints("The trial job was killed").prints("oom-detect(cause=step_limit").prints("\nNODE ");
    // The summary leaves out the trial job's kill.
    run.prints("Step 4711.0 reached").prints(&format!("oom_all_kills {}\n", run.victims.len() - 1));
    run.prints("UNUSED GiB-h").prints("oom_input_ok 0\n").prints("Removing oom-detect");
});

scene!(
    a_job_that_saves_on_the_warning_cleans_up_and_goes_on,
    from = "22.05",
    seconds = 400,
    format!(
        r#"accounting; cat >job.sh <<'JOB'
{}JOB
         python_script body.py 1 'done = int(open("state").read()) if os.path.exists("state") else 0; kept = []
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(open("state", "w").write(str(len(kept))) * 0))
while len(kept) < 180: kept.append(b"x" * (1 << 20)); time.sleep(0.05 * (len(kept) > done))
print("whole, from", done // 100 * 100, "on")'
         printf '#!/bin/sh\nexec python3 body.py\n' | install /dev/stdin simulate
         submit job.sh; runs saver; grep -h whole slurm-*; ls -d scratch-* 2>&- | wc -l"#,
        block("stop-and-retry", "#SBATCH --mem=200")
    ),
    |run| assert_eq!(run.stdout, "saver: REQUEUED 200M, COMPLETED 570M\nwhole, from 100 on\n0\n")
);

scene!(
    the_safe_script_gives_a_whole_file,
    from = "22.05",
    seconds = 400,
    format!(
        "accounting; /opt/guest/jobs/make-data big.bin; ln /opt/data/big.bin reads.bin; cat >job.sh <<'JOB'\n{}JOB
         submit -c2 job.sh; runs job; zstd -qt reads.zst && ls reads.z*",
        block("stop-and-retry", "reads.zst.part")
    ),
    |run| assert!(run.ran("job", &["REQUEUED", "COMPLETED"]).stdout.ends_with("M\nreads.zst\n"))
);
