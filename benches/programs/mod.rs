//! Real programs with known shapes of growth. They need `CELL=24.11-programs`.

pub const SOURCES: &str = r#"set -e; mkdir -p -m 777 /programs; cd /programs
    cat >pool.py <<'END'
import concurrent.futures, multiprocessing, numpy
barrier = multiprocessing.Barrier(4)
def work(_): array = numpy.ones(15_000_000); barrier.wait(); return array.sum()
list(concurrent.futures.ProcessPoolExecutor(4).map(work, range(4)))
END
    cat >ranks.py <<'END'
from mpi4py import MPI
import numpy
array = numpy.ones(20_000_000); MPI.COMM_WORLD.allreduce(array.sum())
END
    cat >grow.py <<'END'
import mmap, sys, threading, time
if 'threads' in sys.argv:
    for _ in range(32): threading.Thread(target=time.sleep, args=[999], daemon=True).start()
if 'sparse' in sys.argv: sparse = mmap.mmap(-1, 10 << 30, mmap.MAP_PRIVATE | 0x4000)
rows = [str(row) * 150 for row in range(400_000)]
END
    cat >idle.py <<'END'
import mmap, numpy, sys, threading, time
if 'mapping' in sys.argv: idle = mmap.mmap(-1, 1500 << 20, mmap.MAP_PRIVATE | 0x4000)
for _ in range(200 if 'threads' in sys.argv else 0): threading.Thread(target=time.sleep, args=[999], daemon=True).start()
numpy.ones(50_000_000).sum()
END
    cat >rounds.py <<'END'
import multiprocessing, time
kept = []
for _ in range(25):
    kept.append(b"x" * (16 << 20))
    with multiprocessing.get_context("fork").Pool(4) as pool: pool.map(time.sleep, [0.3] * 4)
END
    cat >lock.py <<'END'
import ctypes, os
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p; file = os.open("model", 0)
for piece in range(100): assert libc.mlock(ctypes.c_void_p(libc.mmap(None, 4 << 20, 1, 1, file, ctypes.c_long(piece << 22))), 4 << 20) == 0
END
    head -c 400M /dev/zero >model
    cat >Cache.java <<'END'
public class Cache { public static void main(String[] arguments) {
    var blocks = new java.util.ArrayList<byte[]>();
    while (blocks.size() < 40_000) blocks.add(new byte[10_000]);
} }
END
    # Java's JIT patches code that is running, and the emulator can then run stale code: SIGILL.
    javac -J-Xint Cache.java
    # With their files in the cache already, those are no part of a job's need.
    python3 -c 'import concurrent.futures.process, ctypes, multiprocessing.pool, numpy'; Rscript -e 1; perl -e 1; awk 1 /dev/null
    mpirun --allow-run-as-root -n 1 python3 -c 'from mpi4py import MPI'"#;

pub const PROGRAMS: [(&str, &str); 21] = [
    ("a cache, Java", "java -Xint -Xmx700m Cache"),
    ("sort -S", "head -c 400M <(yes $(printf %0999d 0)) | sort -S 500M >/dev/null"),
    (
        "copies, numpy",
        "python3 -c 'import numpy; a = numpy.ones(17_000_000); b = a * 2; c = a + b'",
    ),
    ("copies, R", "Rscript -e 'a <- numeric(1.5e7); b <- a + 1; c <- a * b; d <- c - a'"),
    ("a list, Python", "python3 grow.py"),
    ("a hash table, Perl", "perl -e '$table{$_} = q(x) x 900 for 1..400_000'"),
    ("a table, awk", "awk 'BEGIN { while (n++ < 400000) table[n] = sprintf(\"%900s\", n) }'"),
    ("growth with 32 threads", "python3 grow.py threads"),
    ("growth beside a sparse array", "python3 grow.py sparse"),
    (
        "more and more workers",
        "for n in {1..12}; do worker 35 $((9 - n / 2)) & sleep 0.5; done; wait",
    ),
    ("a file in /dev/shm", "dd if=/dev/zero of=/dev/shm/data bs=8M count=50"),
    ("one array, Python", "python3 -c 'data = b\"x\" * (400 << 20)'"),
    ("one array, numpy", "python3 -c 'import numpy; numpy.ones(50_000_000).sum()'"),
    ("one array, R", "Rscript -e 'x <- numeric(6e7)'"),
    ("four workers", "python3 pool.py"),
    ("four ranks of Open MPI", "mpirun --oversubscribe --bind-to none -n 4 python3 ranks.py"),
    ("an array beside an idle mapping", "python3 idle.py mapping"),
    ("an array beside 200 threads", "python3 idle.py threads"),
    ("a parent that leaks between pools", "python3 rounds.py"),
    ("a locked file", "python3 lock.py"),
    ("a list, with swap", "python3 grow.py"),
];

/// What the node needs for a program, apart from the usual.
pub fn preparation(name: &str) -> &'static str {
    match name {
        "a locked file" => {
            "sync; dd if=/programs/model iflag=nocache count=0 status=none
             SLURMD_OPTIONS='-p LimitMEMLOCK=infinity' reconfigure PropagateResourceLimits=NONE"
        }
        "a list, with swap" => {
            "fallocate -l 150M swap; chmod 600 swap; mkswap swap >/dev/null; swapon swap; undo swapoff $PWD/swap
             reconfigure cgroup:ConstrainSwapSpace=no"
        }
        _ => ":",
    }
}
