//! Programs that asked for memory, and did not get it.

use super::{Kind, Sign};

const REFUSED: &str = "The system refused that memory, and killed nothing. Ask for more with --mem, on a node that is large enough. \
                       If that does not help, check `ulimit -v`, or work on smaller pieces of the data.";
const ON_THE_GPU: &str = "That is the GPU's own memory, so a larger --mem does not help. \
                          Use a smaller batch or model, or a GPU with more memory.";

pub const SIGNS: &[Sign] = &[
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
        pattern: concat!(
            r"(?:(?:CUDA|HIP|XPU)(?: error:| failure \d*:?)? '?out of memory|cuda runtime error \(2\)|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory|(?:cuda|torch)[\w.]*\.OutOfMemoryError|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|OOM when allocating tensor.*GPU|RESOURCE_EXHAUSTED: Out of memory)(?:.*?(?i:to allocate|allocating) (?<asked>[\d.,]+ ?(?:[KMGT]iB|bytes)))?",
            r"|Allocator \(GPU\w*\) ran out of memory trying to allocate (?<asked_again>[\d.]+[KMGT]iB) \(rounded",
        ),
        shows: "a GPU's memory ran out",
        cure: ON_THE_GPU,
        more_memory_helps: Some(false),
    },
    Sign {
        word: "java_native",
        kind: Kind::Failure,
        marks: &[
            "insufficient memory",
            "Native memory alloc",
            "commit_memory",
            "reserve enough space",
        ],
        pattern: concat!(
            r"insufficient memory for the Java Runtime",
            r"|Native memory allocation \(\w+\) failed to \w+ (?<asked>\d+ bytes)",
            r"|os::commit_memory\w*\(.*failed",
            r"|Could not reserve enough space for (?:\w+ )?object heap",
        ),
        shows: "the system refused memory to Java",
        cure: "Java asked for more than the node could give. A higher -Xmx makes that worse. Lower -Xmx and -Xms, check `ulimit -v`, or ask for a node with more free memory.",
        more_memory_helps: None,
    },
    Sign {
        word: "java_other",
        kind: Kind::Failure,
        marks: &["OutOfMemory"],
        pattern: r"java\.lang\.OutOfMemoryError",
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
        marks: &["could not allocate", "could not re-allocate", "cannot allocate", "vector memory"],
        pattern: concat!(
            r"cannot allocate (?:vector|memory block) of size (?<asked>[\d.]+ ?[KMGT]b)|vector memory (?:exhausted|limit)",
            r"|'(?:R_)?(?:Calloc|Realloc)' could not (?:re-)?allocate memory",
        ),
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
            "OutOfMemory",
            "out of memory",
            "ot enough memory",
            "ailed to allocate",
            "nable to allocate",
            "n't allocate",
            "ould not allocate",
            "cannot allocate",
            "would exceed memory",
            "Cannot allocate",
            "memory allocation of",
            "virtual memory",
            "Out of memory",
            "Error allocating",
        ],
        pattern: concat!(
            r"Cannot allocate memory|(?:memory allocation of|Error allocating) (?<asked>\d+ bytes)|insufficient virtual memory|^Out of memory!|Out of memory\. Type .?(?i:help memory)",
            r"|OutOfMemoryError\(\)|System\.OutOfMemoryException",
            r"|fatal error: (?:runtime: )?out of memory|runtime: out of memory",
            r"|out of memory allocating (?<asked_gcc>\d+ bytes)|Out of memory (?:allocating|in perl|during .*request)|^Out of memory\.$",
            r"|Allocation would exceed memory limit|ALLOCATE: (?<asked_fortran>\d+ bytes) requested; not enough memory",
            r"|Failed to (?:re)?allocate (?<asked_again>\d+ bytes)|Not enough memory\. Failed to \w*alloc|PETSC ERROR: Out of memory",
            r"|BLAST ran out of memory|Failed to allocate sufficient memory|unable to allocate hash table memory",
            r"|(?:[Cc]ouldn't|[Cc]ould not|[Cc]annot|[Uu]nable to|[Ff]ailed to) allocate (?:enough )?memory",
        ),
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
];
