//! How the memory grew, and a size that Slurm accepts.

#[path = "../../../oomsample/tests/simulator/guest_shapes.rs"]
mod guest_shapes;

use guest_shapes::GUEST_SHAPES;

scene!(
    the_simulators_shapes,
    seconds = 200,
    GUEST_SHAPES.map(|shape| format!("{}\necho ends {} >&2\n", shape.script, shape.name)).concat(),
    |run| {
        let mut rest = run.stderr.as_str();
        for shape in GUEST_SHAPES {
            let report;
            (report, rest) = rest.split_once(&format!("ends {}\n", shape.name)).unwrap();
            let mib = report
                .split_once("--mem=")
                .and_then(|(_, size)| size.split_once('M')?.0.parse().ok())
                .unwrap();
            assert!(
                report.contains(shape.says) && shape.suggested_mib.contains(&mib),
                "{}",
                shape.name
            );
        }
    }
);

scene!(
    the_sites_limits,
    "reconfigure 'PartitionName=one Nodes=node1 Default=yes MaxMemPerNode=250
PartitionName=two Nodes=node[1-2]'
     export HOG_SLOW=1; srun --mem=100 hog 400; srun -p two --mem=100 hog 400; plugin max_mem=150M; srun --mem=100 hog 400",
    |run| {
        run.suggests("--mem", 250..=250).says("may be too little");
        let mib = |record: &serde_json::Value| record["suggested_mem_kb"].as_u64().unwrap() >> 10;
        let sizes = Vec::from_iter(run.records.iter().map(mib));
        assert!(matches!(sizes[..], [250, 410..=550, 150]), "{sizes:?}");
    }
);

scene!(
    a_job_that_has_all_of_the_node,
    "reconfigure 'NodeName=node1 NodeHostname=node1 Port=17001 CPUs=64 RealMemory=200 Gres=gpu:2
NodeName=node2 NodeHostname=node1 Port=17002 CPUs=64 RealMemory=200'
     batch --mem=0 --wrap 'hog 400; srun hog 400'",
    |run| assert_eq!(run.lacks("--mem").stderr.matches("already has about all").count(), 2)
);

scene!(
    slurm_has_divided_the_memory_per_cpu,
    "reconfigure MaxMemPerCPU=50
     batch --mem-per-cpu=150 --wrap 'HOG_SLOW=1 hog 400'; rm batch-*
     batch $(grep -om1 -e '--mem=[0-9]*M' /scene/stderr) --wrap 'hog 400 && echo it fits'",
    |run| run.suggests("--mem", 410..=550).says("in place of any other").prints("it fits")
);

scene!(
    the_limit_is_half_of_the_request,
    "reconfigure cgroup:AllowedRAMSpace=50 cgroup:ConstrainSwapSpace=no
     HOG_SLOW=1 srun --mem=120 hog 200; srun $(grep -om1 -e '--mem=[0-9]*M' /scene/stderr) hog 200 && echo it fits",
    |run| run.says("below its request of 120M").suggests("--mem", 410..=550).prints("it fits")
);

scene!(
    a_job_that_another_submitted,
    "batch --mem-per-cpu=70 --wrap 'sbatch -Q --mem=100 -o one --wrap \"HOG_SLOW=1 hog 400\"'; rm batch-*
     batch --mem=70 --wrap 'sbatch -Q -c2 --mem-per-cpu=50 -o two --wrap \"HOG_SLOW=1 hog 400\"'
     await grep -qs 'Ask for more' two; await grep -qs 'Ask for more' one; cat one two >&2",
    |run| run.suggests("--mem", 410..=550).says("such as --mem-per-cpu=2").lacks("in place")
);

scene!(
    a_component_of_a_heterogeneous_job,
    "salloc -Q -p two -N1 --mem-per-cpu=100 : -p two -N1 -c2 --mem-per-cpu=50 \
         srun --het-group=1 env SLURM_JOB_ID=- HOG_SLOW=1 hog 400",
    |run| run.says("Ask for more for component 1").suggests("--mem-per-cpu", 205..=275)
);

scene!(
    kernel_memory_gets_no_larger_request,
    "srun --mem=60 python3 -c 'import fcntl, os, time; SET_SIZE = 1031
while True: end = os.pipe()[1]; fcntl.fcntl(end, SET_SIZE, 1 << 20); os.write(end, bytes(1 << 20)); time.sleep(0.03)'",
    |run| run.says("seems to be the kernel's").lacks("--mem").first("suggested_mem_kb", None::<u8>)
);

scene!(
    no_word_of_a_hang_when_the_whole_step_dies,
    from = "24.11",
    // At the job's own limit, this can cost Slurm 26.05 its slurmstepd, also with no plugin.
    "salloc -Q --mem=120 srun --oom-kill-step=1 --mem=60 sh -c 'hog 400; sleep 9'",
    |run| run.says("was a child").lacks("may hang")
);
