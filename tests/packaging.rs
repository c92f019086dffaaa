//! What an admin and a programmer get from this repository.

use std::process::Command;

/// Runs a script in the repository, with a fresh folder as `$T`, and returns what it printed.
fn run(script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("T", folder.path());
    // The guest's payload is built here too, and so most of the work is done once.
    bash.env("CARGO_TARGET_DIR", concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest"))
        .env("SLURM_VERSION", "23.02");
    let output =
        bash.env_remove("MAKEFLAGS").env_remove("MAKELEVEL").env("LC_ALL", "C").output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{script}\n{stdout}\n{stderr}");
    stdout
}

const FILES: &str = "/etc/logrotate.d/oom-detect
/usr/bin/oom-detect
/usr/lib/systemd/system/oom-detect-devices.socket
/usr/lib/systemd/system/oom-detect-devices@.service
/usr/lib64/slurm/oom-detect-monitor
/usr/lib64/slurm/oom-detect.so
/usr/libexec/oom-detect/epilog
/usr/libexec/oom-detect/epilog.sh
/usr/share/bash-completion/completions/oom-detect
/usr/share/doc/oom-detect/LICENSE-APACHE
/usr/share/doc/oom-detect/LICENSE-MIT
/usr/share/doc/oom-detect/README.md
/usr/share/fish/vendor_completions.d/oom-detect.fish
/usr/share/man/man1/oom-detect.1
/usr/share/man/man8/spank-oom-detect.8
/usr/share/oom-detect/oom-detect.conf
/usr/share/zsh/site-functions/_oom-detect
";

#[test]
#[ignore = "makes a release build: run `make test`"]
fn make_install_finds_slurms_folder_and_uninstall_leaves_no_file() {
    let output =
        run("mkdir -p $T/opt/sbin $T/opt/lib64/slurm; touch $T/opt/lib64/slurm/task_cgroup.so
        install /bin/true $T/opt/sbin/slurmd; PATH=$T/opt/sbin:$PATH
        make install PREFIX=/usr DESTDIR=$T/root >&2
        find $T/root -type f -printf '/%P\n' | sed \"s|$T/opt|/usr|\" | sort
        sed \"s|$T||\" $T/root/usr/share/oom-detect/oom-detect.conf
        man --warnings -l $T/root/usr/share/man/*/* 2>&1 >/dev/null
        
        make uninstall PREFIX=/usr DESTDIR=$T/root >&2; find $T/root -type f");
    let line = "optional /opt/lib64/slurm/oom-detect.so do_syslog record=/var/log/oom-detect/kills.jsonl\n";
    assert_eq!(output, format!("{FILES}{line}"));
}

#[test]
#[ignore = "needs rpmbuild: run `make test`"]
fn the_rpm_has_the_files_and_is_tied_to_its_slurm() {
    let output = run("make rpm >&2; rpm=$(ls -t $CARGO_TARGET_DIR/packages/oom-detect-*-1.slurm23.02.*.rpm | head -n 1)
        rpm -qplv $rpm | awk '/^-/ && $3 == \"root\" { print $NF }' | sed 's/.gz$//'; rpm -qp --requires $rpm | grep -m1 -o ^libc.so.6
        # A stand-in for a Slurm package also stands for the rest of the system.
        for slurm in slurm-23.02.7 slurm-ohpc-23.02.7 slurm-23.11.1 slurm-ohpc-22.05.9 other-23.02.7; do
            { printf 'Name: %s\\nVersion: %s\\nRelease: 1\\nSummary: -\\nLicense: MIT\\n' ${slurm%-*} ${slurm##*-}
              rpm -qp --requires $rpm | grep -v -e slurm -e rpmlib -e ^config | sed 's/^/Provides: /'
              printf '%%description\\n%%files\\n'; } >$T/spec
            rpmbuild --quiet -bb --define \"_topdir $T\" $T/spec
            rpm --dbpath $T/db --install --test $T/RPMS/*/$slurm-1.*.rpm $rpm 2>$T/said && echo $slurm ||
                grep -c 'slurm-ohpc < 23.03)) is needed' $T/said
        done");
    assert_eq!(output, format!("{FILES}libc.so.6\nslurm-23.02.7\nslurm-ohpc-23.02.7\n1\n1\n1\n"));
}

mod platforms {
    /// Debian 12's own cargo cannot read a git URL, since its libgit2 does not match.
    #[test]
    #[ignore = "needs rustup's cargo: run `make platforms`"]
    fn both_crates_work_from_a_git_url() {
        let url = "--git file://$T/repository";
        super::use_both_crates("from-git", &format!("{url} oom-detect-cli"), url);
    }

    #[test]
    #[ignore = "builds everything again: run `make platforms`"]
    fn the_source_rpm_builds_from_its_own_archive_alone() {
        let output = super::run(
            "make srpm >&2; srpm=$(ls -t $CARGO_TARGET_DIR/packages/*.src.rpm | head -n 1); unset CARGO_TARGET_DIR
             CARGO_HOME=$T/empty SLURM_VERSION= rpmbuild --rebuild --nodeps --define \"_topdir $T\" $srpm >&2
             rpm -qplv $T/RPMS/*/*-1.slurm23.02.*.rpm | awk '/^-/ { print $NF }' | sed 's/.gz$//'
             find $T/empty -name '*.crate' 2>/dev/null || true",
        );
        assert_eq!(output, super::FILES);
    }
}

/// Installs the command and uses the parser from a new repository, `$T/repository`.
/// Each caller needs a build folder of its own, since files are removed from it.
fn use_both_crates(build_folder: &str, command_source: &str, parser_source: &str) {
    let output = run(&format!(
        r#"mkdir $T/repository; tar -c --exclude=.git --exclude=target --exclude=corpus . | tar -xC $T/repository
        cd $T/repository; git init -q; git add .; git -c user.name=test -c user.email= commit -qm copy
        export CARGO_TARGET_DIR=$CARGO_TARGET_DIR/{build_folder}; log=$PWD/oomparse/tests/logs/linux-6.12.journal
        # Cargo would take what it built from an earlier checkout as fresh.
        rm -rf $CARGO_TARGET_DIR/debug/.fingerprint/oom*
        cargo package --quiet --locked --package oomparse
        cd $T; cargo install --quiet --debug --root $T --locked {command_source}
        bin/oom-detect explain $log | sed -n 2p
        cargo new --quiet --vcs none user; cd user; cargo add --quiet {parser_source} oomparse
        cp $T/repository/oomparse/examples/kills.rs src/main.rs; cargo run --quiet <$log | sed -n 1p"#
    ));
    assert_eq!(output, "task0: [hog] terminated by OOM killer.\n599 hog: Cgroup\n");
}

#[test]
#[ignore = "builds everything again: run `make test`"]
fn both_crates_work_from_a_checkout_and_oomparse_can_be_published() {
    use_both_crates("outside", "--path $T/repository/cli", "--path $T/repository/oomparse");
}

#[test]
#[ignore = "builds the dependencies again: run `make test`"]
fn a_release_that_is_no_release_stops_the_build() {
    let output = run(
        "! SLURM_VERSION=latest $CARGO check --package oom-detect --target-dir $CARGO_TARGET_DIR/no-release 2>&1",
    );
    assert!(output.contains("SLURM_VERSION=\"latest\" is not a Slurm release"), "{output}");
}

/// Whatever is added here runs as root in every step. So the manual's list for auditors must have it too.
#[test]
fn the_manual_names_each_crate_of_the_plugin_and_its_monitor_and_all_are_permissive() {
    let tree = run(
        "$CARGO tree --locked --package oom-detect --package oom-detect-monitor --edges normal,no-proc-macro --prefix none --format '{p}|{l}' | sed 's/ (\\*)//' | sort -u | grep .",
    );
    let manual = include_str!("../docs/what-runs-as-root.md");
    for line in tree.lines() {
        let is_ours = line.contains(env!("CARGO_MANIFEST_DIR"));
        assert!(
            is_ours || manual.contains(&format!("`{}`", line.split(' ').next().unwrap())),
            "{line}"
        );
        // Older manifests write a slash for OR.
        let licences = line.rsplit('|').next().unwrap().replace('/', " OR ");
        assert!(licences.split(" OR ").any(|licence| licence == "MIT"), "{line}");
    }
}
