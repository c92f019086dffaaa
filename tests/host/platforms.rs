//! The packages for other systems, loaded by glibc 2.28 itself under qemu-user. `make platforms` runs this.

use crate::build::output_of;
use crate::node::{Node, pid};
use crate::stepd::Stepd;
use std::path::Path;
use std::process::Command;

/// Leaves in `$T` the RPM's files, the stand-in host for that system, and scripts that run both programs there.
const PREPARE: &str = r#"
make deb rpm GLIBC=2.28 SLURM_VERSION=24.11 >&2
rpm=$(ls -t $CARGO_TARGET_DIR/packages/*.slurm24.11.$ARCH.rpm | head -n 1)
rpm2archive - <$rpm | tar -xzC $T
system=$CARGO_TARGET_DIR/glibc-$ARCH; sysroot=$system/$ARCH-conda-linux-gnu/sysroot
[[ -d $sysroot ]] || micromamba create -qy -p $system -c conda-forge sysroot_linux-${ARCH#x86_}=2.28 >&2
mkdir -p $T/root/etc; ln -s $sysroot/{lib,lib64,usr} $T/root/
# Else the loader would read this machine's list of libraries.
: >$T/root/etc/ld.so.cache
cc() { PATH=$CARGO_TARGET_DIR/zig/bin:$PATH python3 -m ziglang cc -target $ARCH-linux-gnu.2.28 -O1 "$@"; }
cc -rdynamic tests/programs/host.c -ldl -pthread -o $T/host
cc -shared -fPIC tests/programs/fake-node.c -o $T/fake-node.so
for program in $T/host $T/usr/lib64/slurm/oom-detect-monitor $T/usr/bin/oom-detect; do
    printf '#!/bin/sh\nunset LD_PRELOAD LD_LIBRARY_PATH\nexec qemu-%s -L %s -E LD_PRELOAD=%s -0 "$0" %s "$@"\n' \
        $ARCH $T/root $T/fake-node.so $program | install /dev/stdin $T/run-${program##*/}
done
rpm -qp --requires $rpm | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1
dpkg-deb --field $(ls -t $CARGO_TARGET_DIR/packages/*.deb | head -n 1) Architecture Depends
"#;

fn reports_a_kill(arch: &str, debian_arch: &str) {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", PREPARE]).current_dir(root).env("T", folder.path());
    bash.env("ARCH", arch)
        .env("CARGO_TARGET_DIR", root.join("target/platforms"))
        .env_remove("MAKEFLAGS");
    let needs = output_of(&mut bash);
    let start = format!("GLIBC_2.28\nArchitecture: {debian_arch}\nDepends: libc6 (>= 2.28), slurm");
    assert!(needs.starts_with(&start), "{needs}");

    for monitor in [at("run-oom-detect-monitor").display().to_string(), "none".into()] {
        let node = Node::new();
        let mut host = Command::new(at("run-host"));
        host.arg(at("usr/lib64/slurm/oom-detect.so"));
        let stepd = Stepd::spawn(&node, host, None).launch(&format!("monitor={monitor}"), 2);
        node.kill(1, pid(1));
        if monitor != "none" {
            stepd.hears("reached its limit of 100M");
        }
        for process in node.processes() {
            let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
            assert!(maps.contains("/libc-2.28.so"), "{maps}");
        }
        assert_eq!(stepd.finish().says("task1: VmSize: 400M RSS: 98M").told(), 1);
        // The record's path is walked from "/", which qemu-user takes to be the system's folder.
        let record = at("root").join(node.path("record").strip_prefix("/").unwrap());
        let told = output_of(Command::new(at("run-oom-detect")).arg("explain").arg(record));
        assert_eq!(told.matches("pid 1001 on node17 was task 1 itself.").count(), 1, "{told}");
    }
}

#[test]
#[ignore = "builds for other systems: run `make platforms`"]
fn x86_64_with_glibc_2_28() {
    reports_a_kill("x86_64", "amd64");
}

#[test]
#[ignore = "builds for other systems: run `make platforms`"]
fn arm64_with_glibc_2_28() {
    reports_a_kill("aarch64", "arm64");
}
