//! `sbatch --oom-retry`, with the sizes and states that the accounting shows.

const AGAIN: &[&str] = &["REQUEUED", "COMPLETED"];

scene!(
    a_hanging_pool_and_a_large_array_complete_by_themselves,
    from = "22.05",
    seconds = 600,
    "accounting
     python_script pool.py 1 'import multiprocessing
def work(mib): block = bytearray(b\"x\") * (mib << 20); time.sleep(3)
print(\"starts\", flush=True); multiprocessing.get_context(\"fork\").Pool(3).map(work, [50] * 3); print(\"pool done\")'
     python_script large.py 1 'fill(350); print(\"array done\")'; python3 -c 'import multiprocessing.pool'
     submit --mem=100 --oom-retry --wrap 'python3 pool.py'; runs pool; tail slurm-$job.out*; notes; lookup $job
     submit --mem=100 --oom-retry -o out -e err --wrap 'python3 large.py'; runs large; tail out* err*",
    |run| {
        run.ran("pool", AGAIN).ran("large", AGAIN).prints("pool done").prints("array done");
        run.prints(".run1 <==\n").prints("so --oom-retry runs it again, with --mem=");
        run.prints("This is run 2. Run 1 needed more memory").prints("The earlier output is in err.job");
        run.notes("oom-detect(cause=job_limit limit=100M node=node1 more_memory_helps=yes estimate=");
        run.prints("(COMPLETED): a process was killed for memory in run 1 of 2. From the report in ");
        assert_eq!(run.runs("large")[1].1 << 10, run.records.last().unwrap()["suggested_mem_kb"]);
    }
);

scene!(
    only_the_elements_that_need_more_run_again,
    from = "22.05",
    seconds = 400,
    "accounting; python_script six.py 1 'if os.environ[\"SLURM_ARRAY_TASK_ID\"] in \"26\": fill(130)'
     submit --mem=100 --oom-retry --array=1-6 --wrap 'python3 six.py'
     for n in {1..6}; do runs e$n ${job}_$n; done; lookup --json $job | jq -r '\"\\(.job) \\(.oom)\"' | sort | cut -d_ -f2 | paste -sd,",
    |run| {
        // The last element's raw id is the array's.
        for element in 1..=6 {
            run.ran(&format!("e{element}"), if matches!(element, 2 | 6) { AGAIN } else { &["COMPLETED"] });
        }
        run.prints("1 false,2 true,3 false,4 false,5 false,6 true\n");
    }
);

scene!(
    a_job_without_a_kill_runs_once_and_calls_no_command,
    from = "22.05",
    seconds = 300,
    "accounting; watch_our_calls
     submit --oom-retry --wrap 'exit 3'; runs fails
     submit --oom-retry --wrap 'kill -9 $$'; runs killed; lookup --json $job; cat calls slurm-*.out* >&2",
    |run| {
        assert_eq!(run.ran("fails", &["FAILED"]).ran("killed", &["FAILED"]).stderr, "");
        run.prints(r#""oom":false,"cause":null"#);
    }
);

scene!(
    two_nodes_with_a_kill_on_each_leave_one_note,
    from = "22.05",
    seconds = 400,
    "accounting
     submit -p two -N2 --mem=60 --oom-retry --wrap '
         srun -N1 -n1 -w node1 hog 90 & srun -N1 -n1 -w node2 hog 90 & wait'
     runs both; notes",
    |run| assert_eq!(
        run.ran("both", AGAIN).notes(" retry=--mem=171M)").stdout.matches("oom-detect(").count(),
        1
    )
);

scene!(
    the_job_keeps_its_option,
    from = "22.05",
    seconds = 400,
    "accounting; says='hog 90; echo per cpu $SLURM_MEM_PER_CPU, gpu $SLURM_MEM_PER_GPU, node $SLURM_MEM_PER_NODE.'
     submit -c2 --mem-per-cpu=30 --oom-retry --open-mode=append -o cpu --wrap \"$says\"; cpu=$job
     submit --gpus=2 --mem-per-gpu=30 --oom-retry -o gpu --wrap \"srun $says\"
     runs gpu; runs cpu $cpu; cat cpu gpu gpu.*; ls cpu*",
    |run| {
        let size = |option| {
            let (_, rest) = run.stdout.split_once(&format!("again, with --mem-per-{option}=")).unwrap();
            rest.split('M').next().unwrap()
        };
        run.ran("cpu", AGAIN).ran("gpu", AGAIN).prints(&format!("per cpu {}, gpu , node .", size("cpu")));
        assert!(run.prints(&format!("gpu {},", size("gpu"))).stdout.ends_with("\ncpu\n"));
    }
);

scene!(
    a_partition_and_a_qos_bound_the_size,
    from = "22.05",
    seconds = 400,
    "accounting; scontrol create PartitionName=small Nodes=node1 MaxMemPerNode=80; undo scontrol delete PartitionName=small
     sacctmgr -i add qos tight MaxTRESPerJob=mem=70 >/dev/null; sacctmgr -i modify user alice set qos+=tight >/dev/null
     submit -p small --mem=60 --oom-retry --wrap 'hog 400'; small=$job
     submit --qos=tight --mem=60 --oom-retry --wrap 'hog 400'
     runs qos; runs partition $small; cat slurm-*.out",
    |run| {
        assert_eq!(run.runs("partition"), [("REQUEUED", 60), ("OUT_OF_MEMORY", 80)]);
        assert_eq!(run.runs("qos"), [("REQUEUED", 60), ("OUT_OF_MEMORY", 70)]);
        assert_eq!(run.stdout.matches("it already has all the memory that it can get here.").count(), 2);
    }
);

scene!(
    an_inherited_open_mode_loses_no_output,
    from = "22.05",
    seconds = 300,
    "accounting; SLURM_OPEN_MODE=a submit --mem=60 --oom-retry --wrap 'hog 90'; runs job; cat slurm-$job.out*",
    |run| run.ran("job", AGAIN).prints("reached its limit of 60M")
);

scene!(
    several_partitions_and_the_node_in_a_files_name,
    from = "22.05",
    seconds = 300,
    "accounting; submit -p one,two --mem=60 --oom-retry -o on-%N --wrap 'hog 90'; runs job; tail on-*",
    |run| run.ran("job", AGAIN).prints(".run1 <==\n").prints("The earlier output is in on-node")
);

scene!(
    it_stops_and_says_why,
    from = "22.05",
    seconds = 400,
    "accounting
     submit -n2 --mem=100 --oom-retry -o step --wrap 'srun -n1 --mem=40 hog 60'; step=$job
     submit --mem=60 --oom-retry --no-requeue -o once --wrap 'sleep 5; hog 90'; once=$job
     submit --mem=20 --oom-retry=1 -o last --wrap 'hog 150; hog 700'
     runs last; runs step $step; runs once $once; notes; head -n1 once; cat step once last",
    |run| {
        run.ran("last", &["REQUEUED", "OUT_OF_MEMORY"])
            .prints(" retry=last_try)")
            .prints("that was its last try.\n");
        run.ran("once", &["OUT_OF_MEMORY"])
            .prints("the job cannot be requeued. Submit it with --requeue.");
        assert_eq!(run.prints("the limit was set by srun's own option").runs("step").len(), 1);
    }
);

scene!(
    a_requeue_for_another_reason_uses_up_no_try,
    from = "22.05",
    seconds = 400,
    "accounting
     submit --mem=60 --oom-retry=1 --wrap '[ \"$SLURM_RESTART_COUNT\" ] || { scontrol requeue $SLURM_JOB_ID; sleep 100; }; hog 90'
     runs job; cat slurm-$job.out*",
    |run| {
        run.ran("job", &["REQUEUED", "REQUEUED", "COMPLETED"]).prints("This is run 3. Run 2 needed more");
        run.prints("This is run 2. The job was requeued, by --oom-retry or for another reason");
        assert_eq!(run.stdout.matches("needed more memory, so").count(), 1);
    }
);

scene!(
    the_users_association_bounds_the_size_and_a_retry_costs_eight_calls,
    from = "22.05",
    seconds = 400,
    r#"accounting; sacctmgr -i modify user alice set MaxTRESPerJob=mem=200 >/dev/null
     undo 'sacctmgr -i modify user alice set MaxTRESPerJob=mem=-1 >/dev/null'
     sdiag --reset >/dev/null; submit --mem=100 --oom-retry --wrap 'hog 150; echo whole'
     await grep -qs ^whole slurm-$job.out; sdiag | grep -E 'REQUEST_[A-Z_]*(INFO|REQUEUE|UPDATE_JOB)[A-Z_]* .*count:[1-9]' | grep -v STATS >asked
     cat asked >&2; grep -o 'count:[0-9]*' asked | awk -F: '{ all += $2 } END { print all }'; runs job"#,
    |run| {
        assert_eq!(run.runs("job"), [("REQUEUED", 100), ("COMPLETED", 200)]);
        assert!(run.lacks("NODE_INFO").lacks("STEP_INFO").stdout.starts_with("8\n"));
    }
);

scene!(
    a_parent_account_and_a_limit_in_minutes_bound_the_size,
    from = "22.05",
    seconds = 400,
    "accounting; { sacctmgr -i add account faculty GrpTRES=mem=220; sacctmgr -i add account team parent=faculty
         sacctmgr -i add user alice account=team; sacctmgr -i add qos brief MaxTRESMinsPerJob=mem=1800
         sacctmgr -i modify user alice set qos+=brief; } >/dev/null
     submit -A team --mem=100 --oom-retry --wrap 'hog 150'; team=$job
     submit --qos=brief -t 10 --mem=100 --oom-retry --wrap 'hog 150'; runs minutes; runs parent $team",
    |run| {
        assert_eq!(run.runs("parent"), [("REQUEUED", 100), ("COMPLETED", 220)]);
        assert_eq!(run.runs("minutes"), [("REQUEUED", 100), ("COMPLETED", 180)]);
    }
);
