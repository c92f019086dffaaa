//! From the package of an earlier release, which `OLD_RELEASE` names: `make platforms` runs this.

scene!(
    a_running_job_keeps_its_report_and_no_record_is_lost,
    "undo dpkg --purge oom-detect; dpkg -i /opt/guest/old.deb >/dev/null; oom-detect --version
     echo include /usr/share/oom-detect/oom-detect.conf >/etc/slurm/plugstack.conf
     mkfifo -m 666 upgraded
     srun --mem=60 sh -c 'hog 400; read line <upgraded; hog 400; echo intact' &
     await test -s $RECORD; dpkg -i /opt/guest/oom-detect.deb >/dev/null; echo >upgraded; wait
     srun --mem=60 hog 400; idle
     oom-detect explain $RECORD | grep -c 'terminated by OOM killer'; oom-detect doctor >/dev/null && echo sound",
    |run| {
        assert_eq!(run.stdout, "oom-detect 0.1.0\nintact\n3\nsound\n");
        assert_eq!(run.records_are_right().told(), [Some(0); 3]);
        // Only the new release writes this key.
        assert_eq!(Vec::from_iter(run.records.iter().map(|it| it.get("facts").is_some())), [false, false, true]);
    }
);
