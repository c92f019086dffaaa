//! Jobs that run both in the simulator and under real Slurm, with a limit of 100M. Their reports must agree.

use std::ops::RangeInclusive;

pub struct GuestShape {
    pub name: &'static str,
    #[allow(dead_code, reason = "only the scene runs it")]
    pub script: &'static str,
    pub says: &'static str,
    pub suggested_mib: RangeInclusive<u64>,
}

pub const GUEST_SHAPES: [GuestShape; 4] = [
    GuestShape {
        name: "leak",
        script:
            "python_script leak.py 1 'idle = mmap.mmap(-1, 600 << 20, mmap.MAP_PRIVATE); kept = []
while True: kept.append(b\"x\" * (1 << 20)); time.sleep(0.04)'; srun --mem=100 python3 leak.py",
        says: "grew steadily, by about ",
        suggested_mib: 280..=300,
    },
    GuestShape {
        name: "array",
        script: "python_script array.py 1 'fill(400)'; srun --mem=100 python3 array.py",
        says: "one sudden allocation of about 400M",
        suggested_mib: 500..=530,
    },
    GuestShape {
        name: "ranks",
        script: "python_script rank.py 3 'fill(150)'; srun -K -n3 --mem=100 python3 rank.py",
        says: "3 processes had reserved",
        suggested_mib: 560..=650,
    },
    GuestShape {
        name: "workers",
        script: "srun --mem=100 bash -c 'for n in {1..14}; do worker 8 20 & sleep 0.5; done 2>&-; pkill -x worker'",
        says: "more and more workers",
        suggested_mib: 280..=300,
    },
];
