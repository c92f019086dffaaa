use crate::*;
use std::os::unix::fs::PermissionsExt;
use tempfile::TempDir;

/// A Slurm 24.11 under its own prefix, with a plugin for `built_for` and this line in an included file.
fn site(built_for: &str, line: &str) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let at = |path| root.path().join(path);
    write(
        at("slurmd.c"),
        "#include <stdio.h>\nint main(void) { return puts(\"slurm-wlm 24.11.5\") < 0; }",
    );
    write(
        at("plugin.c"),
        format!(
            "const char plugin_name[] = \"oom-detect\"; const unsigned plugin_version = {built_for}; \
             const char wanted[] = \"0.9+protocol9\";"
        ),
    );
    write(at("sbin/slurmd"), "");
    assert!(
        Command::new("cc")
            .arg("-o")
            .args([at("sbin/slurmd"), at("slurmd.c")])
            .status()
            .unwrap()
            .success()
    );
    write(at("lib64/slurm/task_cgroup.so"), "");
    write(at("lib64/libjob.so"), "");
    std::fs::create_dir(at("bin")).unwrap();
    for (name, program) in [
        ("scancel", "true"),
        ("scontrol", "true"),
        ("squeue", "true"),
        ("sacct", "true"),
        ("sacctmgr", "false"),
    ] {
        std::os::unix::fs::symlink(format!("/bin/{program}"), at("bin").join(name)).unwrap();
    }
    compile(&at("lib64/slurm/oom-detect.so"), at("plugin.c"), &[]);
    monitor(&root, "oom-detect-monitor 0.9+protocol9");
    write(at("etc/slurm.conf"), "ClusterName=Lab\ninclude %c.conf\n");
    write(at("etc/lab.conf"), LIMITS);
    write(at("etc/cgroup.conf"), "ConstrainRAMSpace=yes\n");
    write(at("etc/plugstack.conf"), "# optional oom-detect.so\ninclude plugstack.conf.d/*.conf\n");
    write(at("etc/plugstack.conf.d/ours.conf"), line);
    root
}

/// Puts a program that prints this beside the plugin.
fn monitor(root: &TempDir, version: &str) {
    let source = root.path().join("monitor.c");
    write(
        &source,
        format!("#include <stdio.h>\nint main(void) {{ return puts(\"{version}\") < 0; }}"),
    );
    let program = root.path().join("lib64/slurm/oom-detect-monitor");
    assert!(Command::new("cc").arg("-o").args([program, source]).status().unwrap().success());
}

fn doctor(root: &TempDir) -> Ran {
    doctor_with(root, &[])
}

fn doctor_with(root: &TempDir, options: &[&str]) -> Ran {
    let mut doctor = command(&["doctor"]);
    feed(
        doctor
            .args(options)
            .env("LD_LIBRARY_PATH", root.path().join("lib64"))
            .env("PATH", root.path().join("sbin"))
            .env("SLURM_CONF", root.path().join("etc/slurm.conf")),
        "",
    )
}

const LIMITS: &str = "taskplugin=task/affinity,task/cgroup # limits\n";

/// This source is a file that is always there, so the verdict does not depend on the machine.
const SOUND: &str = "optional oom-detect.so sources=oomkilled oomkilled=/proc/version";

#[test]
fn a_sound_setup_passes_and_says_what_would_give_more() {
    let root = site("0x180b00", SOUND);
    let ran = doctor(&root);
    ran.ends(0, "is built for Slurm 24.11.")
        .ends(0, "ours.conf")
        .ends(0, "They get: the victim's pid");
    assert!(!ran.ends(0, "Source kmsg: left out").out.contains("ConstrainRAMSpace"));
    write(root.path().join("etc/lab.conf"), "");
    doctor(&root).ends(0, "TaskPlugin=task/cgroup").ends(0, "jobacct_gather/cgroup");
}

#[test]
fn limits_and_the_epilog_are_judged_by_slurms_rules() {
    let root = site("0x180b00", "");
    let at = |path| root.path().join(path);
    write(at("etc/theirs"), "#!/bin/sh\n# oom-detect epilog\n");
    write(at("etc/ours"), "#!/bin/sh\n/usr/libexec/oom-detect/epilog\n");
    for script in ["etc/theirs", "etc/ours"] {
        std::fs::set_permissions(at(script), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let host = doctor_with(&root, &["--json"]).json()[0]["node"].as_str().unwrap().to_owned();
    let node = format!("NodeName={host} RealMemory=4196 MemSpecLimit=100");
    for (slurm_conf, cgroup_conf, arguments, code, text) in [
        (
            "SelectTypeParameters=CR_CPU",
            "ConstrainRAMSpace=yes",
            "",
            0,
            "needs memory in SelectTypeParameters",
        ),
        ("", "ConstrainSwapSpace=yes", "", 0, "Each job's memory is limited."),
        ("", "ConstrainCores=yes", "", 0, "needs ConstrainRAMSpace=yes"),
        ("", "ConstrainRAMSpace=yes\nAllowedRAMSpace=50", "", 0, "limit is 50% of its request"),
        (&node, "", "", 0, "stays within 4G, by slurm.conf"),
        (&node, "", "max_mem=8G", 0, "max_mem=4G would fit"),
        ("", "", "epilog", 1, "has no Epilog"),
        ("Epilog=/no/oom-detect/epilog", "", "", 1, "drains this node"),
        ("Epilog=theirs", "", "epilog", 0, "does not mention"),
        ("Epilog=o*\nEpilog=theirs", "", "epilog", 0, "The epilog is set up"),
        (
            "Epilog=ours\nPrologEpilogTimeout=30",
            "",
            "epilog",
            1,
            "PrologEpilogTimeout=30 is too short",
        ),
        (
            "Epilog=ours\nAccountingStorageType=accounting_storage/slurmdbd",
            "",
            "epilog",
            1,
            "needs slurmdbd, which this node cannot reach",
        ),
        ("", "", "max_retries=3", 0, "can run a job again, up to 3 times"),
        ("JobRequeue=0", "", "max_retries=3", 0, "only together with --requeue"),
        ("", "", "peaks=/var/log/peaks sample=0", 1, "peaks= needs the monitor and its samples"),
        ("Epilog=ours", "", "", 0, "does nothing without the argument"),
    ] {
        write(at("etc/lab.conf"), format!("{LIMITS}{slurm_conf}"));
        write(at("etc/cgroup.conf"), cgroup_conf);
        write(at("etc/plugstack.conf"), format!("{SOUND} {arguments}"));
        doctor(&root).ends(code, text);
    }
}

#[test]
fn only_the_folder_that_slurm_searches_counts() {
    let root = site("0x180b00", SOUND);
    let at = |path| root.path().join(path);
    write(at("lib/slurm/task_cgroup.so"), "");
    std::fs::remove_file(at("lib64/slurm/task_cgroup.so")).unwrap();
    doctor(&root).ends(1, "oom-detect.so is not installed in ");
    write(at("etc/lab.conf"), format!("PluginDir=/none:{}", at("lib64/slurm").display()));
    doctor(&root).ends(0, "is built for Slurm 24.11.");
}

#[test]
fn nothing_is_promised_after_a_failed_check() {
    let sound = &doctor_with(&site("0x180b00", SOUND), &["--json"]).json()[0];
    assert_eq!((&sound["ok"], &sound["promise"]["pid"]), (&true.into(), &true.into()));
    let root = site("0x160500", SOUND);
    assert!(!doctor(&root).ends(1, "1 problem to fix.").out.contains("Users"));
    let failed = &doctor_with(&root, &["--json", "--try"]).json()[0];
    assert_eq!((&failed["ok"], &failed["promise"]), (&false.into(), &Value::Null));
    let checks = failed["checks"].as_array().unwrap().iter().filter(|it| it["status"] == "fail");
    assert_eq!(Vec::from_iter(checks.map(|it| &it["check"])), ["library"]);
}

#[test]
fn each_fault_is_named() {
    doctor(&site("0x160500", SOUND))
        .ends(1, "oom-detect.so is built for Slurm 22.05, so Slurm 24.11 will not load it");
    for (line, complaint) in [
        ("", "is not listed in"),
        ("optional /no/oom-detect.so", "/no/oom-detect.so is not installed"),
        ("maybe oom-detect.so", "must start with"),
        ("optional oom-detect.so\noptional oom-detect.so", "listed again"),
        ("optional oom-detect.so max_reports=many", "bad argument \"max_reports=many\""),
        ("optional oom-detect.so sources=oomkilled oomkilled=/no/file", "Users get nothing"),
        ("optional oom-detect.so sources=oomkilled,kmsg oomkilled=/no/file", "has no /no/file"),
        ("optional oom-detect.so record=/proc/self", "symbolic link"),
        ("optional oom-detect.so devices=/no/socket", "does not answer"),
        ("include ours.conf", "includes itself"),
    ] {
        doctor(&site("0x180b00", line)).ends(1, complaint);
    }
    let root = site("0x180b00", SOUND);
    write(root.path().join("lib64/slurm/oom-detect.so"), "text");
    doctor(&root).ends(1, "is not a shared library");
    run(&["doctor", "--conf", "/no/slurm.conf"]).ends(1, "Cannot read /no/slurm.conf");
}

#[test]
fn the_monitor_must_be_there_and_match() {
    doctor(&site("0x180b00", &format!("{SOUND} monitor=none"))).ends(0, "only when a task exits");
    doctor(&site("0x180b00", &format!("{SOUND} monitor=/no/file")))
        .ends(1, "/no/file cannot be run");
    let root = site("0x180b00", SOUND);
    doctor(&root).ends(0, "oom-detect-monitor matches the plugin.");
    monitor(&root, "oom-detect-monitor 0.8+protocol8");
    doctor(&root).ends(1, "has version 0.8+protocol8, and the plugin another");
    monitor(&root, "cat 9.1");
    doctor(&root).ends(1, "is another program");
    let everyones = PermissionsExt::from_mode(0o777);
    std::fs::set_permissions(root.path().join("lib64/slurm/oom-detect-monitor"), everyones)
        .unwrap();
    doctor(&root).ends(1, "other users can change it");
}
