//! The plugin under real Slurm and a real kernel, in a virtual machine that all scenes share.
//!
//! `CELL` picks the Slurm release and the cgroup version: see `boot`.

/// A scene: its script for the guest (see `guest/helpers`), and what must then be true.
macro_rules! scene {
    ($name:ident, $(seconds = $seconds:literal,)? $script:literal, |$run:ident| $checks:expr) => {
        #[test]
        #[ignore = "needs the virtual cluster: run `make test`"]
        fn $name() {
            let $run = crate::guest::run($script, [120, $($seconds)?].into_iter().last().unwrap());
            $checks;
        }
    };
}

mod guest;
mod judge;

mod scenes {
    mod attribution;
    mod classic;
    mod devices;
    mod faults;
    mod outputs;
    mod package;
    mod sites;
    mod soak;
}
