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
    snakemake_asks_for_at_most_half_in_its_second_run,
    seconds = 2400,
    format!(
        r#"accounting; mkdir profile; cd profile; {}
         cd ..; export XDG_STATE_HOME=$PWD/state; /opt/guest/jobs/make-data lines.txt
         printf '%s\n' 'rule order:' '    output: "{{sample}}.txt"' '    resources: mem_mb=1200' \
             '    shell: "LC_ALL=C sort -S 200M /opt/data/lines.txt | wc -l >{{output}}"' >Snakefile
         for round in 1 2; do
             rm -f ?.txt; as alice snakemake --profile profile --slurm-init-seconds-before-status-checks 5 a.txt b.txt 2>&1 | tail -n 20 >&2
             await_the_history; cat ?.txt
         done
         cat state/*/*/rule_order.runs/*.jsonl | jq -r '"\(.end) \(.allocated_kb / 1024)"'"#,
        save("config.yaml")
    ),
    |run| {
        let (before, sizes) = run.stdout.split_once("succeeded 1200\nsucceeded 1200\n").unwrap();
        let sizes = Vec::from_iter(
            sizes.lines().map(|it| it.strip_prefix("succeeded ").unwrap().parse::<u32>().unwrap()),
        );
        assert!(
            before == "300000\n".repeat(4) && matches!(sizes[..], [..=600, ..=600]),
            "{sizes:?}"
        );
    }
);

scene!(
    the_other_samples_get_what_the_first_needed,
    seconds = 600,
    format!(
        "accounting; export XDG_STATE_HOME=$PWD/state; {}
         printf '%s\\n' '#!/bin/sh' 'hog $((SLURM_ARRAY_TASK_ID == 6 ? 160 : 100))' >fit.sh
         job=$(as alice sh samples.sh | grep -o '[0-9]*$'); runs fifth ${{job}}_5; runs sixth ${{job}}_6",
        save("samples.sh")
    ),
    |run| {
        run.prints("fifth: COMPLETED 1").prints("sixth: REQUEUED 1");
        assert!(run.stdout.contains("M, COMPLETED ") && run.victims.len() == 1);
    }
);

scene!(
    submitit_sees_one_job_that_is_lowered_and_retried,
    seconds = 1200,
    format!(
        r#"accounting; export XDG_STATE_HOME=$PWD/state; {}
         as alice python3 -c 'import learn, os
for mb in 50, 50, 250:
    print(learn.executor.submit(lambda: os.system(f"hog {{mb}}") or mb).result())
    os.system("while squeue -h | grep -q . || pgrep -x oom-detect-help >/dev/null; do sleep 0.2; done")'
         job=$(ls logs/*_submission.sh | tail -n1 | tr -dc 0-9); runs last"#,
        save("learn.py")
    ),
    |run| _ = run.prints("50\n50\n250\nlast: REQUEUED ").prints("M, COMPLETED ")
);
