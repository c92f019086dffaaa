//! What kind of text an input is. That says what it can show, and what is worth searching it for.

use regex::bytes::Regex;
use std::sync::LazyLock;

pub const SAMPLE_BYTES: usize = 64 << 10;
const EDGE_BYTES: usize = 1 << 10;

const KERNELS: &str = r#" kernel: |^(?:<\d+>)?\[ *\d+\.\d{6}\]|^\[\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}\] |^\d+,\d+,\d+,[-c+]|_TRANSPORT"? ?[:=] ?"?kernel"#;
const SYSLOGS: &str = r"^.{0,20}\d\d:\d\d:\d\d\S* (?:\w+ )?[\w.-]+ [\w./()@-]+(?:\[\d+\])?: ";

fn lines_like(pattern: &str) -> Regex {
    Regex::new(&format!("(?m-u){pattern}")).expect("the tests use each pattern")
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextKind {
    KernelLog,
    SystemLog,
    Peaks,
    Script,
    Binary,
    Other,
}

impl TextKind {
    pub fn of(start: &[u8]) -> Self {
        let kinds = [
            (Self::Peaks, r#"^\{.*"peak_kb""#),
            (Self::KernelLog, KERNELS),
            (Self::Binary, r"\x00"),
            (Self::Script, "^#SBATCH "),
            (Self::SystemLog, SYSLOGS),
        ];
        kinds
            .into_iter()
            .find(|(_, pattern)| lines_like(pattern).is_match(start))
            .map_or(Self::Other, |(kind, _)| kind)
    }

    /// What it means that `name` has no kill, and what to try next.
    pub fn without_a_kill(self, name: &str) -> String {
        match self {
            Self::KernelLog => format!(
                "No OOM kills found in {name}, which is a kernel log.\n\
                 It covers only its own nodes and time, and shows no memory failure that is not a kill.\n\
                 Check that it is from the job's node, and try older files. For one job, run: oom-detect job ID"
            ),
            Self::SystemLog => format!(
                "{name} looks like a system log, but its start has no line of the kernel's. So it may be unable to show a kill.\n\
                 On the job's node, run: journalctl -a _TRANSPORT=kernel | oom-detect explain -"
            ),
            Self::Peaks => format!(
                "{name} has jobs' peaks, and no records of kills. Read it with: oom-detect peaks FILE"
            ),
            Self::Script => format!(
                "{name} is a job's script. It cannot show what happened.\nGive the job's output, such as slurm-4711.out, or run: oom-detect job ID"
            ),
            Self::Binary => format!(
                "{name} is not text, so it shows nothing. Give a job's output or a kernel log."
            ),
            Self::Other => format!(
                "{name} is not a kernel log, and was read as a job's output. It has no known sign of a memory problem.\n\
                 That does not rule one out: a process that is killed for memory often prints nothing.\n\
                 To ask Slurm, run: oom-detect job ID"
            ),
        }
    }
}

/// Whether a large chunk begins and ends as a node's log does. Searching those for a job's own lines would take most of the time.
pub fn is_of_a_nodes_log(chunk: &[u8]) -> bool {
    static LOG_LINE: LazyLock<Regex> =
        LazyLock::new(|| lines_like(&format!("{KERNELS}|{SYSLOGS}")));
    let is_log = |edge: &[u8]| {
        let lines =
            Vec::from_iter(edge.split(|&byte| byte == b'\n').map(|line| LOG_LINE.is_match(line)));
        lines.iter().filter(|&&is_log| is_log).count() * 2 > lines.len()
    };
    chunk.len() >= SAMPLE_BYTES
        && is_log(&chunk[..EDGE_BYTES])
        && is_log(&chunk[chunk.len() - EDGE_BYTES..])
}
