//! Runs the manual's `console` blocks, and holds their lines against what the product prints. Only numbers may differ.
//!
//! After a block's language, `plugin` switches the plugin on for the rest of the page, `run` runs a script, and `file=NAME` saves one.

use crate::guest::cell;

/// Each with the commands that prepare it.
const PAGES: [(&str, &str); 7] = [
    ("docs/job.md", "plugin epilog; submit --mem=60 --oom-retry --wrap 'hog 100'; drain_queue; await eval 'notes | grep -q oom'"),
    ("docs/command.md", ""),
    ("README.md", "no_plugin"),
    ("docs/user-guide.md", "no_plugin"),
    ("docs/reading-a-report.md", ""),
    ("docs/peak.md", "/opt/guest/jobs/make-data big.bin; sed '1,3d;$d' /opt/guest/jobs/memmap | sed 's/^print.*/time.sleep(2); &; time.sleep(2)/; 1s/$/, time/' >search.py; python3 search.py"),
    (
        "docs/admin-guide.md",
        "no_plugin; dpkg --purge oom-detect >/dev/null; undo rm -rf /etc/slurm/plugstack.conf.d; rm -f $RECORD
         install -D /opt/guest/oom-detect.deb target/packages/oom-detect_1+slurm24.11_amd64.deb",
    ),
];
const START: &str = r#"accounting; export XDG_STATE_HOME=$PWD/state
    printf '%s\n' 'import time' 'time.sleep(3)' 'data = [bytearray(50_000) for _ in range(6300)]' 'time.sleep(3)' >train.py
    sudo() { command "$@"; }; oom-detect() { as alice oom-detect "$@"; }
"#;
const SEPARATOR: &str = "=== next block\n";

/// The script, and the lines that each `console` block shows.
fn script_and_samples() -> (String, Vec<Vec<String>>) {
    let (mut script, mut samples) = (String::from(START), Vec::new());
    for (page, preparation) in PAGES {
        script += &format!("{{ :; {preparation}\n}} >&2\n");
        let text =
            std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for (kind, lines) in
            text.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n'))
        {
            if kind.ends_with(" plugin") {
                script += "plugin epilog\n";
            }
            if let Some((_, name)) = kind.split_once(" file=") {
                script += &format!("cat >{name} <<'FILE'\n{lines}FILE\n");
            } else if kind.ends_with(" run") {
                script += &format!("{{\n{lines}}} >&2\n");
            } else if kind.starts_with("console") {
                let (commands, shown): (Vec<_>, Vec<_>) =
                    lines.lines().partition(|it| it.starts_with("$ "));
                script += &format!("printf '{SEPARATOR}'\n");
                commands.iter().for_each(|it| {
                    script +=
                        &format!("{} 2>&1; await_the_history\n", it[2..].replace("4711", "$job"))
                });
                samples.push(shown.into_iter().map(String::from).collect());
            }
        }
    }
    (script, samples)
}

/// A number's unit, and a table's spacing, follow from the number.
fn shape(line: &str) -> String {
    let word = |word: &str| {
        let parts = word.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let text = String::from_iter(parts.map(|it| {
            if it[0].is_ascii_digit() { "N".into() } else { String::from_utf8_lossy(it) }
        }));
        text.replace("N.N", "N").replace("NG", "NM")
    };
    Vec::from_iter(line.split_whitespace().map(word)).join(" ")
}

scene!(
    each_is_what_the_product_prints,
    when = cell().starts_with("24.11"),
    seconds = 900,
    script_and_samples().0,
    |run| {
        let (printed, samples) =
            (Vec::from_iter(run.stdout.split(SEPARATOR).skip(1)), script_and_samples().1);
        assert_eq!(printed.len(), samples.len());
        for (printed, sample) in printed.into_iter().zip(samples) {
            let mut lines = printed.lines().map(shape);
            assert!(!sample.is_empty(), "a block shows none of this:\n{printed}");
            for line in sample {
                assert!(lines.any(|it| it == shape(&line)), "{line}\nis not in:\n{printed}");
            }
        }
    }
);
