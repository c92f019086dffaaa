//! The recipes of `docs/workflows.md`, as they stand there. They need the cell `24.11-programs`.

/// Commands that put the tools on the path, and write the recipe whose first line names this file.
fn save(file: &str) -> String {
    let page = include_str!("../../../docs/workflows.md");
    let (_, rest) = page.split_once(&format!("# {file}\n")).unwrap();
    format!(
        "export PYTHONPATH=/opt/workflows PATH=$PATH:/opt/workflows/bin; cat >{file} <<'RECIPE'\n{}RECIPE",
        rest.split("```").next().unwrap()
    )
}

scene!(
    snakemake_asks_for_more_only_after_a_kill,
    seconds = 2400,
    format!(
        "accounting; {}
         printf '%s\\n' '#!/bin/sh' 'mkdir failed-once 2>&- && exit 1' 'hog 500; sleep 1; echo fitted' >fit; chmod +x fit
         as alice snakemake --executor slurm --jobs 10 --slurm-init-seconds-before-status-checks 5 a.fit 2>&1 | tail -n 40 >&2
         cat a.fit; sacct -nXP -j $(cut -d' ' -f1 a.job | xargs -I@ bash -c 'seq -s, $((@ - 2)) @') -o State,ReqMem",
        save("Snakefile")
    ),
    |run| run.prints("fitted\nFAILED|400M\n").prints("|400M\nCOMPLETED|").first("limit_kb", 400 << 10)
);

scene!(
    the_other_samples_get_what_the_first_needed,
    seconds = 600,
    format!(
        "accounting; {}
         printf '%s\\n' '#!/bin/sh' 'hog $((SLURM_ARRAY_TASK_ID == 3 ? 200 : 100))' >fit.sh
         job=$(as alice sh samples.sh | tee /dev/stderr | grep -o '[0-9]*$'); runs second ${{job}}_2; runs third ${{job}}_3",
        save("samples.sh")
    ),
    |run| {
        run.says("The first sample held 10").prints("second: COMPLETED 1").prints("third: REQUEUED 1");
        assert!(run.stdout.contains("M, COMPLETED ") && run.victims.len() == 1);
    }
);

scene!(
    submitit_asks_for_more_only_after_a_kill,
    seconds = 1200,
    format!(
        "accounting; {}
         as alice python3 -c 'import enough_memory, os
print(enough_memory.run(lambda: os.system(\"hog 250; sleep 1\") or \"result\", 150))
try: enough_memory.run(lambda: 1 / 0, 150)
except Exception as error: print(type(error).__name__)'
         echo jobs: $(ls logs/*_submission.sh | wc -l)",
        save("enough_memory.py")
    ),
    |run| assert_eq!(
        (run.stdout.as_str(), run.victims.len()),
        ("result\nFailedJobError\njobs: 3\n", 1)
    )
);
