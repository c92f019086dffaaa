//! Builds the plugin, the monitor and the C programs, once per run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Built {
    pub plugin: PathBuf,
    pub host: PathBuf,
    pub fake_node: PathBuf,
    /// Holds `good/libjob.so` and `empty/libjob.so`.
    pub folder: PathBuf,
}

pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn compile(output: &Path, arguments: &[&str]) {
    std::fs::create_dir_all(output.parent().unwrap()).unwrap();
    let mut cc = Command::new("cc");
    output_of(
        cc.current_dir(format!("{ROOT}/tests/programs"))
            .args(["-O1", "-g", "-o"])
            .arg(output)
            .args(arguments),
    );
}

/// `cargo test` does not build a cdylib. A folder of our own also keeps the release fixed.
pub fn built() -> &'static Built {
    static BUILT: OnceLock<Built> = OnceLock::new();
    BUILT.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("host");
        let (profile, name) =
            if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(ROOT).env("SLURM_VERSION", "23.02.7");
        output_of(
            cargo
                .args([
                    "build",
                    "--package=oom-detect",
                    "--package=oom-detect-monitor",
                    "--profile",
                    profile,
                    "--target-dir",
                ])
                .arg(&folder),
        );

        let host = folder.join(name).join("host");
        compile(&host, &["-rdynamic", "host.c", "-ldl", "-pthread"]);
        let fake_node = folder.join(name).join("fake-node.so");
        compile(&fake_node, &["-shared", "-fPIC", "fake-node.c"]);
        compile(&folder.join("good/libjob.so"), &["-shared", "-fPIC", "libjob.c"]);
        compile(
            &folder.join("empty/libjob.so"),
            &["-shared", "-fPIC", "-DWITHOUT_SYMBOL", "libjob.c"],
        );
        Built { plugin: folder.join(name).join("liboom_detect.so"), host, fake_node, folder }
    })
}
