use crate::*;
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
    write(at("lib64/slurm/oom-detect.so"), "");
    compile(&at("lib64/slurm/oom-detect.so"), at("plugin.c"), &[]);
    monitor(&root, "oom-detect-monitor 0.9+protocol9");
    write(at("etc/slurm.conf"), "include more.conf\n");
    write(at("etc/more.conf"), "taskplugin=task/affinity,task/cgroup # limits\n");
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
    let mut doctor = command(&["doctor"]);
    feed(
        doctor
            .env("PATH", root.path().join("sbin"))
            .env("SLURM_CONF", root.path().join("etc/slurm.conf")),
        "",
    )
}

/// This source is a file that is always there, so the verdict does not depend on the machine.
const SOUND: &str = "optional oom-detect.so sources=oomkilled oomkilled=/proc/version";

#[test]
fn a_sound_setup_passes_and_says_what_would_give_more() {
    let root = site("0x180b00", SOUND);
    let ran = doctor(&root);
    ran.ends(0, "is built for Slurm 24.11.")
        .ends(0, "ours.conf")
        .ends(0, "Users get each victim's pid");
    assert!(!ran.ends(0, "Source kmsg: left out").out.contains("ConstrainRAMSpace"));
    write(root.path().join("etc/more.conf"), "");
    doctor(&root).ends(0, "ConstrainRAMSpace=yes").ends(0, "jobacct_gather/cgroup");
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
    let everyones = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    std::fs::set_permissions(root.path().join("lib64/slurm/oom-detect-monitor"), everyones)
        .unwrap();
    doctor(&root).ends(1, "other users can change it");
}
