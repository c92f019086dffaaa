//! The device service, with its real units and stand-in GPUs as a GRES.

scene!(
    a_job_hears_of_its_own_device_only,
    "install_devices; oom-detect doctor | grep 'device service'; stat -c '%a %U' /run/oom-detect/devices.sock
     srun --gres=gpu:1 sh -c 'touch up; until [ -e over ]; do sleep 0.3; done' &
     await test -e up
     # An emulated service takes longer than the end of a step waits, so these tasks run on.
     job='hog 400; until [ -e $0 ]; do sleep 0.3; done'
     srun --gres=gpu:1 --mem=60 sh -c \"$job\" heard &
     await grep -q 'in use' /scene/stderr; touch heard; wait $!
     answered() { systemctl show -P NAccepted -P NConnections oom-detect-devices.socket | sort | xargs | grep -qx '0 3'; }
     SLURM_STEP_GPUS=0 CUDA_VISIBLE_DEVICES=0 srun --mem=60 sh -c \"$job\" over 2>&1 &
     await answered; touch over; wait",
    |run| {
        run.prints("answers, with 2 devices.\n600 root\n").prints("Ask for more");
        run.says("GPU 1 (NVIDIA H100) had 22G of 80G in use just after the kill").lacks("GPU 0");
        assert!(!run.stdout.contains("H100"));
    }
);

scene!(
    a_service_that_hangs_stops_or_babbles_changes_nothing,
    "install_devices
     override=/run/systemd/system/oom-detect-devices@.service.d; mkdir -p $override; undo rm -r $override
     serve() { printf '[Service]\nExecStart=\nExecStart=%s\n' \"$1\" >$override/fault.conf; systemctl daemon-reload; }
     job() { srun --gres=gpu:1 --mem=60 hog 400 2>&1 | grep 'oom-detect:' | tr -d 0-9 | cksum; }
     plugin; job; plugin devices
     serve 'sleep 100'; job
     serve 'head -c 9M /dev/urandom'; job
     systemctl stop oom-detect-devices.socket; job",
    |run| {
        let reports: Vec<_> = run.records_are_right().stdout.lines().collect();
        assert_eq!((reports.len(), run.records.len()), (4, 4));
        assert!(reports.iter().all(|report| *report == reports[0] && !report.ends_with(" 0")));
        run.logs("no device service at");
    }
);

scene!(
    a_shared_gpu_is_left_out,
    from = "22.05",
    "install_devices; undo cp /opt/guest/gres.conf /etc/slurm/; echo NodeName=node1 Name=shard Count=8 >>/etc/slurm/gres.conf
     reconfigure GresTypes=gpu,shard \"$(grep ^NodeName /etc/slurm/slurm.conf | sed s/gpu:2/gpu:2,shard:8/)\"
     srun --gres=shard:1 --mem=60 sh -c 'test -r /dev/nvidia0 && echo admitted; hog 400; sleep 2'
     systemctl show -p NAccepted oom-detect-devices.socket",
    |run| run.names_tasks(&[0]).prints("admitted\nNAccepted=0\n").lacks("H100")
);
