//! `--oom-size`, and the same without the plugin.

use super::run::WITHOUT_PLUGIN;

const START: &str = "export XDG_STATE_HOME=$PWD/state; retries";

/// The sizes in the output's lines that start with this word.
fn sizes_mb(text: &str, word: &str) -> Vec<u64> {
    let words =
        text.lines().filter_map(|line| line.strip_prefix(word)).flat_map(str::split_whitespace);
    words.filter_map(|it| it.strip_suffix('M')?.parse().ok()).collect()
}

/// How many it takes depends on whether a sample has seen the allocation.
fn has_succeeded_after_a_retry(text: &str) -> bool {
    (1..=3).any(|retries| {
        sizes_mb(text, &format!("outlier: COMPLETED {retries}"))
            .iter()
            .any(|mb| (500..=900).contains(mb))
    })
}

scene!(
    the_fifth_run_gets_about_its_need_and_an_outlier_still_succeeds,
    from = "22.05",
    seconds = 400,
    format!(
        r#"{START}; unset XDG_STATE_HOME; undo rm -r /home/alice/.local
         printf '#!/bin/sh\n#SBATCH --mem=900 --oom-size --oom-retry=1 --export=NONE\n/opt/guest/bin/hog $1 && echo done\n' >fit.sh
         for _ in 1 2 3 4 5; do learn fit.sh 50; outcome run; done
         learn fit.sh 500; outcome outlier; tail -qn1 slurm-$job.out* >&2; grep -x done slurm-$job.out; echo next $(offered fit.sh 50)
         echo afresh $(offered --mem=901 fit.sh) $(offered -c2 fit.sh)
         install_package; as alice oom-detect peaks; find /home/alice/.local ! -user alice -o -perm /077"#
    ),
    |run| {
        let (runs, next) =
            (sizes_mb(&run.stdout, "run: COMPLETED 0"), sizes_mb(&run.stdout, "next"));
        assert!(
            runs[..2] == [900; 2] && (83..=100).contains(&runs[4]) && next[0] > 300,
            "{runs:?} {next:?}"
        );
        assert!(has_succeeded_after_a_retry(&run.stdout));
        run.prints("M\ndone\n").prints("afresh 901M 900M\n").prints("\nfit.sh ");
        run.says("\"fit.sh\" has 1 of the 2 successful runs")
            .says("instead of 900M: that is an estimate from 4 earlier runs");
        assert!(!run.stdout.contains("/home/alice"));
    }
);

scene!(
    real_programs_run_with_their_learnt_size_in_the_form_of_their_request,
    from = "22.05",
    seconds = 900,
    format!(
        r#"{START}; /opt/guest/jobs/make-data lines.txt big.bin; python3 -c 'import numpy, concurrent.futures.thread'
         for round in 1 2 3; do
             submit -c2 --mem=900 --oom-size -o sort.out /opt/guest/jobs/sort; jobs=($job)
             submit -c2 --mem-per-cpu=450 --oom-size -o threads.out /opt/guest/jobs/threads; jobs+=($job)
             submit -c18 --oom-size -o zstd.out /opt/guest/jobs/zstd; jobs+=($job)
             await_the_history; grep -h RESULT *.out | md5sum >>results
         done
         for job in ${{jobs[@]}}; do outcome job; done; uniq results | wc -l; cat *.out >&2"#
    ),
    |run| {
        let sizes = sizes_mb(&run.stdout, "job: COMPLETED 0");
        assert!(sizes.len() == 3 && sizes[0] < 300 && sizes[1] < 200 && sizes[2] < 25, "{sizes:?}");
        run.prints("\n1\n")
            .says("The job gets --mem=")
            .says("instead of 450M")
            .says("instead of 50M");
    }
);

scene!(
    a_job_that_could_not_recover_is_not_lowered,
    from = "22.05",
    seconds = 300,
    format!(
        r#"{START}; sized=(--mem=500 --oom-size=k --wrap 'hog 20'); learn "${{sized[@]}}"; learn "${{sized[@]}}"
         echo lowered $(offered "${{sized[@]}}"); : >variables
         for option in --no-requeue -N1-2 -n2 --oom-retry=0 --oom-action=continue --export-file=variables; do echo kept $(offered $option "${{sized[@]}}"); done
         echo kept $(offered "${{sized[@]}}" : --mem=500)
         printf '#!/bin/sh\n#SBATCH --mem=500 --oom-size=k\n#SBATCH hetjob\n#SBATCH --mem=500\ntrue\n' >both.sh
         echo kept $(offered both.sh); cat both.sh | sbatch; echo "from a pipe: $?"
         echo whole $(offered "${{sized[@]}}" --mem=0); echo kept $(offered --mem=500 --oom-size --wrap true)
         srun --oom-size=k true; plugin; echo kept $(offered "${{sized[@]}}")
         retries JobRequeue=0; echo kept $(offered "${{sized[@]}}"); echo lowered $(offered --requeue "${{sized[@]}}")"#
    ),
    |run| {
        let (lowered, kept) = (sizes_mb(&run.stdout, "lowered"), sizes_mb(&run.stdout, "kept"));
        assert!(
            lowered.len() == 2 && lowered.iter().all(|&mb| mb < 70) && kept == [500; 13],
            "{lowered:?} {kept:?}"
        );
        run.prints("from a pipe: 1\nwhole 0\n");
        for reason in [
            "cannot be requeued",
            "can span several nodes",
            "has --oom-retry=0",
            "has --oom-action=continue",
            "--export-file",
            "is heterogeneous",
            "all of a node's memory",
            "give it a key",
            "works only with sbatch",
            "has not switched on",
            "Submit it without that option",
        ] {
            run.says(reason);
        }
    }
);

scene!(
    a_program_that_fails_at_a_lower_limit_gets_its_request_back_and_keeps_it,
    from = "22.05",
    seconds = 300,
    format!(
        r#"{START}; picky=(--mem=500 --oom-size=picky -o out --wrap 'hog 20; test $SLURM_MEM_PER_NODE -ge 400')
         for _ in 1 2 3 4 5; do learn "${{picky[@]}}"; outcome run | cut -d' ' -f2; cat out >&2; done
         sized=(--mem=500 --oom-size=other); for _ in 1 2; do learn "${{sized[@]}}" --wrap 'hog 100'; done
         echo sizes $(offered "${{sized[@]}}" --wrap true)
         for out in out /dev/null; do
             submit "${{sized[@]}}" -o $out --wrap 'trap "exit 0" TERM; touch up; sleep 60 & wait'; await test -e up; rm up; scancel $job; await_the_history
         done
         cat state/*/*/other.runs/*.jsonl | jq -r .end | paste -sd' '; echo sizes $(offered "${{sized[@]}}" --wrap true)
         submit "${{sized[@]}}" -o out --wrap 'until test -e go; do sleep 0.2; done; hog 300'
         scontrol update job=$job Requeue=0; touch go; await_the_history; cat out >&2; echo sizes $(offered "${{sized[@]}}" --wrap true)"#
    ),
    |run| {
        run.prints("COMPLETED\nCOMPLETED\nFAILED\nCOMPLETED\nCOMPLETED\n")
            .prints("succeeded succeeded cancelled cancelled\n");
        let sizes = sizes_mb(&run.stdout, "sizes");
        assert!(sizes[0] < 160 && sizes[1..] == [sizes[0], 500], "{sizes:?}");
        assert_eq!(
            run.stderr.matches("--oom-size had lowered this job's memory from 500M to ").count(),
            2
        );
    }
);

scene!(
    a_lowered_job_that_thrashes_is_requeued_with_more,
    from = "22.05",
    seconds = 600,
    format!(
        r#"{START}; /opt/guest/jobs/make-data big.bin; python3 -c 'import numpy'
         sized=(--mem=900 --oom-size=k -o out); for _ in 1 2; do learn "${{sized[@]}}" --wrap 'hog 40'; done
         python3 -c 'import os; os.posix_fadvise(os.open("/opt/data/big.bin", 0), 0, 0, os.POSIX_FADV_DONTNEED)'
         learn "${{sized[@]}}" --wrap '/opt/guest/jobs/memmap; echo continued'; outcome job; grep -c ^continued out*; cat out.* out >&2"#
    ),
    |run| {
        assert!(sizes_mb(&run.stdout, "job: COMPLETED 1")[0] > 330 && run.victims.is_empty());
        run.prints("out:1\n")
            .prints(".run1:0\n")
            .says("so --oom-retry runs it again")
            .says("RESULT");
    }
);

scene!(
    an_array_that_asks_for_eight_times_its_need_uses_a_third,
    from = "22.05",
    seconds = 900,
    format!(
        r#"{START}; watch_our_calls; learn --array=1-40%4 --mem=1200 --oom-size=k -o %a.out --wrap 'hog 148 4; echo $SLURM_MEM_PER_NODE $SLURM_RESTART_COUNT >>had'
         awk '{{ sum += $1; restarts += $2 }} END {{ print NR, restarts, int(100 * sum / NR / 1200) }}' had; grep -c update calls; cat *.out >&2"#
    ),
    |run| {
        let numbers =
            Vec::from_iter(run.stdout.split_whitespace().map(|it| it.parse::<u32>().unwrap()));
        assert!(matches!(numbers[..], [40, 0, ..33, 1..=3]), "{numbers:?}");
        run.says("elements that have not started get --mem=");
    }
);

scene!(
    an_element_that_starts_during_the_update_is_not_shrunk,
    from = "22.05",
    seconds = 300,
    format!(
        r#"{START}; watch_our_calls; pause_at update
         submit --array=1-6%1 --mem=500 --oom-size=k --wrap '[ $SLURM_ARRAY_TASK_ID = 3 ] || exit 0; touch up; until test -e go; do sleep 0.2; done; hog 300'
         await_pause; scontrol update job=$job ArrayTaskThrottle=2; scontrol hold ${{job}}_[4-6]; await test -e up; resume
         while pgrep -x oom-detect-help >/dev/null; do sleep 0.2; done
         squeue -h -r -j $job -O ArrayTaskID:0' ',MinMemory:0 | sort | paste -sd' '; touch go; scontrol release ${{job}}_[4-6]; await_the_history"#
    ),
    |run| assert!(run.stdout.starts_with("3 500M 4 3") && run.victims.is_empty())
);

scene!(
    nextflows_scripts_get_their_key_and_their_jobs_pass_it_on_to_no_other,
    from = "22.05",
    seconds = 300,
    format!(
        r#"{START}; task() {{
             head -c $1M /dev/zero >input
             printf '%s\n' '#!/bin/bash' '#SBATCH -J '"nf-ALIGN_(sample_$1)" '#SBATCH -o .command.log' '#SBATCH --no-requeue' '#SBATCH --signal B:USR2@30' \
                 '#SBATCH --mem 800M' '#SBATCH --oom-size --requeue --oom-input=input' "trap 'echo \$? >.exitcode' EXIT" "${{2:-hog $(($1 * 10))}}" >.command.run
         }}
         for mb in 4 8 6; do task $mb; learn .command.run; done
         task 20; echo sizes $(offered .command.run); task 2; echo sizes $(offered .command.run)
         task 6 'srun hog 200'; learn .command.run; outcome task | cut -d' ' -f2; cat .exitcode
         task 6 'sbatch --mem=800 -o child --wrap "env | grep -Eic oom_size\\|size_plan"'; learn .command.run; cat child .command.log; ls state/*/history"#
    ),
    |run| {
        let sizes = sizes_mb(&run.stdout, "sizes");
        assert!((235..300).contains(&sizes[0]) && (70..90).contains(&sizes[1]), "{sizes:?}");
        run.prints("COMPLETED\n0\n0\nSubmitted batch job")
            .says("from the input's size and 3 earlier runs of \"nf-ALIGN\"");
        assert!(run.stdout.ends_with("\nnf-ALIGN.runs\n"));
    }
);

scene!(
    fifty_jobs_that_end_at_once_lose_no_history,
    from = "22.05",
    seconds = 900,
    format!(
        r#"{START}; exec 8>gate; flock 8
         for _ in $(seq 50); do submit --mem=100 --oom-size=k --wrap 'touch up-$SLURM_JOB_ID; exec flock -s gate true' 8>&- 2>/dev/null; done
         until (($(ls | grep -c ^up-) == 50)); do sleep 1; done; flock -u 8; await_the_history
         cat state/*/*/k.runs/*.jsonl | jq -r 'select(.end == "succeeded").job' | sort -u | wc -l; ls state/*/*/k.runs | wc -l"#
    ),
    |run| assert!(
        run.stdout
            .strip_prefix("50\n")
            .is_some_and(|files| files.trim().parse::<u32>().unwrap() <= 20)
    )
);

scene!(
    a_full_missing_or_hung_home_costs_no_job,
    from = "22.05",
    seconds = 400,
    format!(
        r#"{START}; mkdir state hung; mount -t tmpfs -o size=1M none state || exit; undo umount $PWD/state
         sized=(--mem=500 --oom-size=k -o out --wrap 'hog 20'); attempt() {{ learn "${{sized[@]}}"; outcome $1; cat out >&2; }}
         attempt first; attempt second; as alice sh -c 'printf "{{\"sch" >$(echo state/*/*/k.runs)/torn.jsonl'; attempt damaged
         as alice cp /dev/zero state/filler 2>/dev/null; attempt full; rm state/filler
         XDG_STATE_HOME=/nowhere attempt missing
         modprobe fuse; exec 7<>/dev/fuse; mount -ic -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0,allow_other none $PWD/hung || exit; undo umount -lc $PWD/hung
         XDG_STATE_HOME=$PWD/hung submit "${{sized[@]}}" 7>&-; await has_left $job; outcome hung; pgrep -x oom-detect-help | wc -l; exec 7>&-; await_the_history"#
    ),
    |run| {
        assert!(sizes_mb(&run.stdout, "damaged: COMPLETED 0")[0] < 70);
        run.prints(
            "full: COMPLETED 0 500M\nmissing: COMPLETED 0 500M\nhung: COMPLETED 0 500M\n1\n",
        );
        run.says("cannot be written: No space left")
            .says("cannot be written: Permission denied")
            .says("its disk does not answer");
    }
);

scene!(
    without_the_plugin_run_and_size_do_the_same,
    from = "22.05",
    seconds = 600,
    format!(
        r#"{START}; {WITHOUT_PLUGIN}; size() {{ as alice oom-detect size fit --default 900M; }}
         printf '#!/usr/bin/env -S oom-detect run --size=fit --retry=1:always bash\nhog $1 1\n' >fit.sh
         for _ in 1 2 3; do learn --mem=$(size) fit.sh 50; outcome run; done
         learn --mem=$(size) fit.sh 500; outcome outlier
         as alice oom-detect size fit --forget; learn --array=1-8%2 --mem=$(size) -o %a.out fit.sh 50; outcome last ${{job}}_8
         learn --mem=$(size) -o out --wrap 'exec oom-detect run --size=fit false'; cat out >&2; size"#
    ),
    |run| {
        let sizes =
            [sizes_mb(&run.stdout, "run: COMPLETED 0"), sizes_mb(&run.stdout, "last: COMPLETED 0")]
                .concat();
        assert!(matches!(sizes[..], [900, 900, 83..110, 83..110]), "{sizes:?}");
        assert!(has_succeeded_after_a_retry(&run.stdout));
        run.says("`oom-detect size` had lowered").lacks("--oom-");
        assert!(run.stdout.ends_with("\n900M\n"));
    }
);
