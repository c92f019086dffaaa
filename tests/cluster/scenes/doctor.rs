//! For each configuration, what `doctor` promises against what a killed job then gets.

use crate::guest::{cell, is_from, is_v1};
use crate::judge::Run;
use serde_json::Value;

const EVERYTHING: &str = "at_once cause children command pid task";

/// Task 1 loses a child, runs on, and then dies itself. Task 0 sleeps until that memory is free:
/// a task that runs while a victim is still dying can become a second victim.
fn script(configuration: &str) -> String {
    format!(
        r#"install_package; install -m 666 /dev/null list; {configuration}
        oom-detect doctor --json; mkfifo -m 666 begin end0 end1; python_script fit.py 20 'fill(400)'
        srun -n2 --mem=60 sh -c '[ $SLURM_PROCID = 0 ] && exec cat end0; echo $$ >pid; read line <begin
            python3 fit.py & wait; echo 77 $! 20480 10240 python3 >>list; : >died; read line <end1
            echo 77 $$ 20480 10240 hog >>list; exec hog 400' &
        await test -s pid; if [[ $BY_HAND ]]; then limit $(<pid) 60M; fi; : >begin; await test -e died
        if timeout 6 sh -c 'until grep -q "OOM killer" /scene/stderr; do sleep 0.2; done'; then echo heard at once; fi
        echo >end1; await has_killed 2
        await test ! -e /proc/$(grep -oP 'Killed process \K\d+' /scene/kmsg | tail -n1); : >end0; wait"#
    )
}

impl Run {
    #[track_caller]
    fn keeps_the_promise(&self, expected: &str) -> &Self {
        let line = self.stdout.lines().find(|line| line.starts_with('{')).unwrap();
        let doctor: Value = serde_json::from_str(line).unwrap();
        assert!(!line.contains("No slurmd runs here"));
        let promise = doctor["promise"].as_object().unwrap().iter();
        let promised = Vec::from_iter(promise.filter(|it| it.1 == true).map(|it| it.0.as_str()));

        assert_eq!((self.victims.len(), self.told().len()), (2, self.records.len()));
        let (first, has_child) = (&self.records[0], self.records.len() == 2);
        let given = [
            ("at_once", self.stdout.contains("heard at once")),
            ("cause", first["cause"] != "unknown"),
            ("children", has_child),
            ("command", first["command"] == "python3 fit.py"),
            (
                "pid",
                self.records
                    .iter()
                    .zip(&self.victims[2 - self.records.len()..])
                    .all(|(told, victim)| told["pid"] == victim.pid),
            ),
            ("task", has_child && first["task"] == 1),
        ];
        assert_eq!(promised, Vec::from_iter(given.iter().filter(|it| it.1).map(|it| it.0)));
        assert_eq!(promised.join(" "), expected);
        self
    }

    /// With a pid namespace too on v2: see `guest/container`.
    #[track_caller]
    fn is_whole_in_a_container(&self) {
        self.keeps_the_promise(if is_v1() {
            EVERYTHING
        } else {
            "at_once cause children pid task"
        });
        self.says("reached its limit of 60M").says("such as --mem=");
        assert_eq!(self.records[0]["facts"]["consumers"][0]["name"], "python3");
    }
}

scene!(a_cgroup_per_task, script("true"), |run| run.keeps_the_promise(EVERYTHING));

scene!(
    limits_without_accounting,
    script("reconfigure JobAcctGatherType=jobacct_gather/none"),
    |run| run.keeps_the_promise(if cell() == "20.11-v1" {
        "at_once cause children command pid"
    } else {
        EVERYTHING
    })
);

scene!(
    devices_are_constrained_and_memory_is_not,
    script(
        "BY_HAND=1; reconfigure JobAcctGatherType=jobacct_gather/none cgroup:ConstrainRAMSpace=no cgroup:ConstrainSwapSpace=no"
    ),
    |run| run
        .keeps_the_promise(if is_v1() { "cause pid" } else { EVERYTHING })
        .prints("Jobs have no memory limit")
);

scene!(
    memory_is_no_resource,
    from = "23.02",
    script("BY_HAND=1; reconfigure SelectTypeParameters=CR_CPU"),
    |run| run.keeps_the_promise(EVERYTHING).prints("needs memory in SelectTypeParameters")
);

scene!(
    a_cgroup_per_step,
    when = !is_v1(),
    script("BY_HAND=1; reconfigure TaskPlugin=task/none JobAcctGatherType=jobacct_gather/none"),
    |run| run.keeps_the_promise("at_once cause children command pid")
);

scene!(
    no_cgroups,
    script(
        "BY_HAND=1; reconfigure ProctrackType=proctrack/linuxproc TaskPlugin=task/none JobAcctGatherType=jobacct_gather/none"
    ),
    |run| run.keeps_the_promise("cause pid")
);

scene!(
    no_access_to_the_kernels_log,
    script(
        "SLURMD_OPTIONS='-p CapabilityBoundingSet=~CAP_SYSLOG -p InaccessiblePaths=/dev/kmsg' reconfigure"
    ),
    |run| run.keeps_the_promise("at_once children task")
);

scene!(the_library_alone, script("library_alone"), |run| run
    .keeps_the_promise("cause children pid task"));

scene!(
    the_oomkilled_file,
    script(
        "cp /opt/guest/lib/libjob.so /usr/lib/; undo rm /usr/lib/libjob.so; plugin sources=oomkilled oomkilled=$PWD/list"
    ),
    |run| run.keeps_the_promise("children pid")
);

scene!(
    jobs_in_a_pid_namespace,
    from = "26.05",
    seconds = 180,
    script("own_pids_for_jobs"),
    |run| run.keeps_the_promise("at_once cause children pid task")
);

scene!(slurmd_in_a_cgroup_namespace, script("in_a_container namespace"), |run| run
    .is_whole_in_a_container());

scene!(
    slurmd_with_a_subtree_of_the_cgroups,
    when = is_v1() || is_from("26.05"),
    script("in_a_container subtree"),
    |run| run.is_whole_in_a_container()
);

scene!(
    cgroups_mounted_elsewhere,
    script(&format!(
        "in_a_container elsewhere cgroup:CgroupMountpoint=/run/cgroups {}",
        match cell().as_str() {
            "20.11-v1" => "",
            "22.05-v1" => "cgroup:CgroupPlugin=cgroup/v1",
            _ => "cgroup:CgroupPlugin=cgroup/v2",
        }
    )),
    |run| run.keeps_the_promise(EVERYTHING)
);

scene!(
    configless,
    script(
        "no_plugin; SLURMD_ARGUMENTS='--conf-server node1' reconfigure SlurmctldParameters=enable_configless
         undo rm /run/slurm/conf; plugin; oom-detect doctor; scontrol reconfigure
         await oom-detect doctor >/dev/null; await srun true"
    ),
    |run| run.prints("plugstack.conf, and run scontrol reconfigure.").prints("1 problem to fix").keeps_the_promise(EVERYTHING)
);

scene!(
    the_plugin_folder_of_schedmds_packages,
    script(
        "folder=/usr/lib/x86_64-linux-gnu/slurm; reconfigure PluginDir=$folder:$folder-wlm; PLUGIN=oom-detect.so plugin"
    ),
    |run| run.keeps_the_promise(EVERYTHING).prints("/slurm/oom-detect.so is built for")
);

scene!(
    swap_is_named,
    "install_package; head -c 8M /dev/zero | install -m 600 /dev/stdin /swap; undo rm /swap
     mkswap /swap >/dev/null; swapon /swap; undo swapoff /swap
     oom-detect doctor | grep -c swap; undo cp /opt/guest/cgroup.conf /etc/slurm/
     sed -i /Swap/d /etc/slurm/cgroup.conf; oom-detect doctor | grep -c 'This node has swap'",
    |run| assert_eq!(run.stdout, "0\n1\n")
);

scene!(
    a_retry_needs_the_client_commands,
    from = "22.05",
    "install_package; plugin max_retries=2; oom-detect doctor
     mv /usr/bin/scancel .; undo mv $PWD/scancel /usr/bin/; oom-detect doctor",
    |run| run
        .prints("ok   --oom-retry can run a job again, up to 2 times.")
        .prints(if crate::guest::is_v1() {
            "Proof for a retry: only the monitor's"
        } else {
            "Proof for a retry: the kernel's group kill, and"
        })
        .prints("FAIL --oom-retry needs scancel on this node.")
);

scene!(
    a_trial_job_gets_its_report,
    "install_package; oom-detect doctor --try; echo status $?
     SLURM_PARTITION=none as alice oom-detect doctor --try; echo status $?",
    |run| {
        run.prints("ok   The trial job was killed, and told: ")
            .prints("reached its limit of 64M")
            .prints("status 0\n");
        run.prints("FAIL The trial job did not get its report. srun said: ")
            .prints("1 problem to fix.\nstatus 1\n");
        assert_eq!(run.records_are_right().victims.len(), 1);
    }
);

scene!(
    a_full_disk_is_no_place_for_the_record,
    "install_package; mkdir small; mount -t tmpfs -o size=64k none small; undo umount $PWD/small
     plugin peaks=$PWD/small/peaks; cat /dev/zero >small/fill 2>&-; oom-detect doctor",
    |run| assert!(
        !run.prints("is full, so new lines can be lost").stdout.contains("Peaks are recorded")
    )
);
