//! The Debian package, used as `docs/install.md` says.

scene!(
    it_installs_reports_and_leaves_slurm_working,
    "no_plugin; install_package
     srun --mem=60 hog 400 2>&1 | grep -c 'oom-detect:'
     systemctl is-enabled oom-detect-devices.socket
     mkdir -p /etc/slurm/plugstack.conf.d
     ln -s /usr/share/oom-detect/oom-detect.conf /etc/slurm/plugstack.conf.d/
     grep -qs plugstack.conf.d /etc/slurm/plugstack.conf ||
         echo 'include /etc/slurm/plugstack.conf.d/*.conf' >>/etc/slurm/plugstack.conf
     oom-detect doctor
     srun --mem=60 hog 400; idle
     oom-detect explain | tail -n 2
     chgrp alice $RECORD; chmod 640 $RECORD; logrotate --force /etc/logrotate.d/oom-detect; stat -c '%a %U %G %s' $RECORD
     oom-detect summary /var/log/oom-detect/kills.jsonl*
     dpkg --remove oom-detect >/dev/null; srun echo Slurm still works 2>&1",
    |run| {
        assert!(
            run.stdout.starts_with("0\ndisabled\nok")
                && run.stdout.ends_with(" 1\nSlurm still works\n")
        );
        run.prints("\nThe plugin is set up.\n")
            .prints("oom-detect-monitor matches the plugin.")
            .prints("Users hear of each kill at once.")
.prints("\n640 root alice 0\n")
            .prints("\nalice  1 ");
        assert_eq!(run.told(), [Some(0)]);
    }
);

scene!(
    one_for_another_slurm_is_refused,
    "dpkg -i /opt/guest/for-23.02.deb >/dev/null; echo dpkg: $?; ls /usr/bin/oom-detect
     dpkg --purge oom-detect &>/dev/null; dpkg -x /opt/guest/for-23.02.deb other
     echo optional $PWD/other/usr/lib/*/slurm-wlm/oom-detect.so >/etc/slurm/plugstack.conf
     other/usr/bin/oom-detect doctor; echo doctor: $?; srun echo Slurm still works",
    |run| {
        run.prints("dpkg: 1\n")
            .says("oom-detect breaks slurm-wlm-basic-plugins")
            .says("No such file");
        run.prints("oom-detect.so is built for Slurm 23.02, so Slurm ")
            .prints("doctor: 1\nSlurm still works");
        let is_refused = run.stderr.contains("ncompatible Slurm plugin");
        assert_eq!(is_refused, crate::guest::is_from("22.05"));
        run.prints(if is_refused { "will not load it" } else { "must not use it" });
    }
);

scene!(
    the_example_epilog_reads_the_record,
    "install_package; reconfigure Epilog=/usr/libexec/oom-detect/epilog.sh
     srun true; srun --mem=60 hog 400; idle
     journalctl --sync; journalctl -t oom-epilog -o cat",
    |run| {
        let (job, kills) = (&run.is_exact().records[0]["job"], run.victims.len());
        assert_eq!(run.stdout, format!("job={job} oom_kills={kills} cause=job_limit node=node1\n"));
    }
);
