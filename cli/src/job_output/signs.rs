//! The table of lines that say why a job ended. A new one is a row here, and a file in `cli/tests/outputs`.
//!
//! A pattern can name these parts: `job`, `node`, `command`, `rank`, `task`, `pid`, `count`,
//! `asked` for one allocation, and `used` with `limit`.

/// The strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Slurm says that it was a kill for memory.
    SlurmsKill,
    /// Another batch system says so.
    OthersKill,
    /// A program could not get memory. Nothing killed it.
    Failure,
    /// The job was ended for another reason, and that explains a SIGKILL.
    OtherEnd,
    /// A SIGKILL, which does not show its sender.
    Unproven,
    /// It only looks like a failure.
    Harmless,
}

pub struct Sign {
    /// For `failure` in `oom-detect job --json`, and the name of its file in the tests.
    pub word: &'static str,
    pub kind: Kind,
    /// Each line that the pattern is meant for has one of them.
    pub marks: &'static [&'static str],
    pub pattern: &'static str,
    /// It follows "The file shows that".
    pub shows: &'static str,
    /// `{size}` stands for an estimate from `used`, in a sentence that is left out if there is none.
    pub cure: &'static str,
    pub more_memory_helps: Option<bool>,
}

const UNKNOWN_LIMIT: &str =
    "It does not say which limit was met. If that was the job's own, ask for more with --mem.";
const REFUSED: &str = "The system refused that memory, and killed nothing. Ask for more with --mem, on a node that is large enough. \
                       If that does not help, check `ulimit -v`, or work on smaller pieces of the data.";
const ON_THE_GPU: &str = "That is the GPU's own memory, so a larger --mem does not help. \
                          Use a smaller batch or model, or a GPU with more memory.";
const MORE_TIME: &str = "That was not memory. Ask for more time, or make the job faster.";

/// The first row that matches a line counts.
pub const SIGNS: &[Sign] = &[
    Sign {
        word: "slurm_at_some_point",
        kind: Kind::Harmless,
        marks: &["at some point"],
        pattern: r"Exceeded (?:step|job) memory limit at some point",
        shows: "a job touched its memory limit",
        cure: "That line is a warning, and does not show a kill. Cached files cause it too, and that is harmless.",
        more_memory_helps: None,
    },
    Sign {
        word: "slurm_polled",
        kind: Kind::SlurmsKill,
        marks: &["memory limit"],
        pattern: r"(?:(?:Job |Step |StepId=|JobId=)(?<job>\d[\w+]*(?:\.\w+)?) )?exceeded memory limit(?: \((?<used>\d+) ?> ?(?<limit>\d+)\))?|Exceeded job memory limit",
        shows: "Slurm killed a job that used more memory than its limit",
        cure: "Ask for more with --mem. Try --mem={size}. That is an estimate: the job may have been still growing.",
        more_memory_helps: Some(true),
    },
    Sign {
        word: "slurm_polled_virtual",
        kind: Kind::SlurmsKill,
        marks: &["memory limit"],
        pattern: r"(?:Job |Step |StepId=|JobId=)(?<job>\d[\w+]*(?:\.\w+)?) exceeded virtual memory limit \((?<used>\d+) ?> ?(?<limit>\d+)\)",
        shows: "Slurm killed a job whose address space was above its limit",
        cure: "The site sets that limit in proportion to --mem (VSizeFactor), so ask for more.",
        more_memory_helps: Some(true),
    },
    Sign {
        word: "slurm_count",
        kind: Kind::SlurmsKill,
        marks: &["kill event"],
        pattern: r"Detected (?<count>\d+) oom[-_ ]kill event(?:\S* in (?:StepId=|step )(?<job>\d[\w+]*(?:\.\w+)?))?",
        shows: "Slurm saw a job run out of memory",
        cure: UNKNOWN_LIMIT,
        more_memory_helps: None,
    },
    Sign {
        word: "srun_out_of_memory",
        kind: Kind::SlurmsKill,
        marks: &["Out Of Memory"],
        pattern: r"(?:(?<node>[\w.\[\],-]+): )?tasks? (?<task>[\d,-]+): Out Of Memory",
        shows: "Slurm saw a job run out of memory",
        cure: UNKNOWN_LIMIT,
        more_memory_helps: None,
    },
    Sign {
        word: "pbs",
        kind: Kind::OthersKill,
        marks: &["job killed", "limit exceeded"],
        pattern: r"job killed: p?v?mem (?:job total )?(?<used>\d+ ?[a-zA-Z]?b?) exceeded limit (?<limit>\d+(?: ?[kmgt]b)?)|Cgroup mem(?:sw)? limit exceeded",
        shows: "PBS killed a job that used more memory than its limit",
        cure: "Ask for more, with mem= in qsub's -l. Try mem={size}B. That is an estimate: the job may have been still growing.",
        more_memory_helps: Some(true),
    },
    Sign {
        word: "lsf",
        kind: Kind::OthersKill,
        marks: &["TERM_MEMLIMIT"],
        pattern: r"TERM_MEMLIMIT",
        shows: "LSF killed a job that used more memory than its limit",
        cure: "Ask for more, with bsub's -M and -R \"rusage[mem=...]\".",
        more_memory_helps: Some(true),
    },
    Sign {
        word: "gpu_memory",
        kind: Kind::Failure,
        marks: &[
            "out of memory",
            "OUT_OF_MEMORY",
            "cudaErrorMemory",
            "OutOfMemory",
            "ALLOC_FAILED",
            "OOM when",
            "Out of memory",
        ],
        pattern: r"(?:(?:CUDA|HIP|XPU)(?: error:| failure \d*:?)? '?out of memory|cuda runtime error \(2\)|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory|(?:cuda|torch)[\w.]*\.OutOfMemoryError|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|OOM when allocating tensor.*GPU|RESOURCE_EXHAUSTED: Out of memory)(?:.*?(?i:to allocate|allocating) (?<asked>[\d.,]+ ?(?:[KMGT]iB|bytes)))?",
        shows: "a GPU's memory ran out",
        cure: ON_THE_GPU,
        more_memory_helps: Some(false),
    },
    Sign {
        word: "java_heap",
        kind: Kind::Failure,
        marks: &["OutOfMemory"],
        pattern: r"OutOfMemoryError:? +(?:Java heap space|GC overhead limit exceeded)",
        shows: "Java's heap was full",
        cure: "That is Java's own limit, and nothing was killed. Raise it with -Xmx, and keep --mem about a third above that.",
        more_memory_helps: None,
    },
    Sign {
        word: "java_other",
        kind: Kind::Failure,
        marks: &["OutOfMemory", "insufficient memory"],
        pattern: r"java\.lang\.OutOfMemoryError|insufficient memory for the Java Runtime",
        shows: "Java could not get memory, and it does not name its heap",
        cure: "Nothing was killed. The rest of that line names the limit, such as Metaspace, direct buffers or threads. \
               Raise that one, and keep -Xmx well below --mem.",
        more_memory_helps: None,
    },
    Sign {
        word: "python",
        kind: Kind::Failure,
        marks: &["MemoryError", "to allocate"],
        pattern: r"(?:(?:^|[:\]>] *|[._]Array|[a-z]\.Arrow)MemoryError(?::|$)|DefaultCPUAllocator: (?:can't allocate|not enough) memory)(?:.*?to allocate (?<asked>[\d.]+ ?(?:[KMGTPE]iB|bytes)))?|Unable to allocate (?<asked_again>[\d.]+ ?[KMGTPE]iB) for an array",
        shows: "Python could not allocate memory (MemoryError)",
        cure: REFUSED,
        more_memory_helps: None,
    },
    Sign {
        word: "r",
        kind: Kind::Failure,
        marks: &["cannot allocate", "vector memory"],
        pattern: r"cannot allocate (?:vector|memory block) of size (?<asked>[\d.]+ ?[KMGT]b)|vector memory (?:exhausted|limit)",
        shows: "R could not allocate memory",
        cure: REFUSED,
        more_memory_helps: None,
    },
    Sign {
        word: "bad_alloc",
        kind: Kind::Failure,
        marks: &["bad_alloc"],
        pattern: r"std::bad_alloc|St9bad_alloc",
        shows: "a C++ program could not allocate memory (std::bad_alloc)",
        cure: REFUSED,
        more_memory_helps: None,
    },
    Sign {
        word: "allocation",
        kind: Kind::Failure,
        marks: &[
            "Cannot allocate",
            "memory allocation of",
            "virtual memory",
            "Out of memory",
            "Error allocating",
        ],
        pattern: r"Cannot allocate memory|(?:memory allocation of|Error allocating) (?<asked>\d+ bytes)|insufficient virtual memory|^Out of memory!|Out of memory\. Type .?(?i:help memory)",
        shows: "a program could not allocate memory",
        cure: REFUSED,
        more_memory_helps: None,
    },
    Sign {
        word: "bus_error",
        kind: Kind::Failure,
        marks: &["us error", "SIGBUS", "/dev/shm"],
        pattern: r"(?:(?<pid>\d+) +|\(pid (?<pid_again>\d+)\) is killed by signal: )?[Bb]us error|SIGBUS|/dev/shm.*No space left|No space left.*/dev/shm",
        shows: "a process had a bus error, or found /dev/shm full",
        cure: "A bus error often means that /dev/shm is full, but it does not prove that. Check `df -h /dev/shm` in the job. \
               Use fewer workers or less shared memory, or give a container a larger /dev/shm. It is no kill for memory.",
        more_memory_helps: None,
    },
    Sign {
        word: "time_limit",
        kind: Kind::OtherEnd,
        marks: &["TIME LIMIT", "job killed", "TERM_RUNLIMIT"],
        pattern: r"(?:(?:JOB|STEP) (?<job>\d[\w+]*(?:\.\w+)?) ON (?<node>\S+) .*)?DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT",
        shows: "a job reached its time limit",
        cure: MORE_TIME,
        more_memory_helps: Some(false),
    },
    Sign {
        word: "ended_by_slurm",
        kind: Kind::OtherEnd,
        marks: &["DUE TO "],
        pattern: r"JOB (?<job>\d[\w+]*) ON (?<node>\S+) .*DUE TO (?:PREEMPTION|NODE FAILURE)",
        shows: "Slurm ended a job, because it was preempted or its node failed",
        cure: "The job's memory limit did not do that. Submit it again.",
        more_memory_helps: None,
    },
    Sign {
        word: "cancelled",
        kind: Kind::Harmless,
        marks: &["CANCELLED AT"],
        pattern: r"JOB (?<job>\d[\w+]*) ON (?<node>\S+) CANCELLED AT \S+ \*\*\*",
        shows: "a job was cancelled",
        cure: "That line does not say why, or by whom.",
        more_memory_helps: None,
    },
    Sign {
        word: "mpi_signal_9",
        kind: Kind::Unproven,
        marks: &["signal 9", "SIGNAL: 9"],
        pattern: r"rank (?<rank>\d+) with PID (?<pid>\d+) on node (?<node>[\w.-]+) exited on signal 9\b|rank (?<rank_again>\d+) died from signal 9|KILLED BY SIGNAL: 9|signal 9\b",
        shows: "a process got SIGKILL (signal 9)",
        cure: "",
        more_memory_helps: None,
    },
    Sign {
        word: "killed",
        kind: Kind::Unproven,
        marks: &["Killed", "SIGKILL"],
        pattern: r"(?:job0*(?<job>\d+)/slurm_script: )?(?:[Ll]ine \d+: +|^|\] ?\+? +)(?<pid>\d+)? *Killed(?:$| {2,}(?<command>.+))|(?:job0*(?<job_again>\d+)/slurm_script: )?line \d+: +(?<pid_again>\d+) Killed (?<command_again>.+)|(?:(?<node>[\w.-]+): )?tasks? (?<task>[\d,-]+): Killed|\(pid (?<pid_once_more>\d+)\) is killed by signal: Killed|Signals\.SIGKILL|SIGKILL ?\(-9\)",
        shows: "a process was killed with SIGKILL",
        cure: "",
        more_memory_helps: None,
    },
    Sign {
        word: "exit_137",
        kind: Kind::Unproven,
        marks: &[
            "code 137",
            "code: 137",
            "code=137",
            "Code=137",
            "Code: 137",
            "status 137",
            "status: 137",
            "status=137",
            "(137)",
            "xit 137",
            "with 137",
        ],
        pattern: r"(?:(?<node>[\w.-]+): tasks? (?<task>[\d,-]+): )?(?i:exit|return|error).{0,30}\b137\b",
        shows: "a command ended with status 137, which stands for SIGKILL",
        cure: "",
        more_memory_helps: None,
    },
];
