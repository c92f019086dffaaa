//! Finds the Slurm release to build for: Slurm loads a plugin only if its major.minor matches.

use std::path::PathBuf;
use std::{env, fs};

const DEFAULT_RELEASE: (u32, u32) = (24, 11);

fn main() {
    let (major, minor) = requested_release().or_else(installed_release).unwrap_or_else(|| {
        let (major, minor) = DEFAULT_RELEASE;
        println!(
            "cargo::warning=no Slurm header found, so building for Slurm {major}.{minor:02}; \
             set SLURM_VERSION or SLURM_INCLUDE_DIR for another release"
        );
        DEFAULT_RELEASE
    });
    fs::write(out_file("slurm_version.rs"), format!("{:#x}", major << 16 | minor << 8))
        .expect("OUT_DIR is writable");
    // Slurm unloads the library while a thread that was left behind may still run in it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    #[cfg(feature = "bindgen")]
    generate_bindings();
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn out_file(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join(name)
}

fn fail(message: String) -> ! {
    println!("cargo::error={message}");
    std::process::exit(0)
}

fn requested_release() -> Option<(u32, u32)> {
    let text = variable("SLURM_VERSION")?;
    let mut numbers = text.split('.').map(|part| part.parse::<u8>().ok().map(u32::from));
    let release = numbers.next().flatten().zip(numbers.next().flatten());
    release
        .filter(|(_, month)| (1..=12).contains(month))
        .or_else(|| fail(format!("SLURM_VERSION={text:?} is not a Slurm release such as 24.11")))
}

fn installed_release() -> Option<(u32, u32)> {
    let Some(folder) = variable("SLURM_INCLUDE_DIR") else {
        return ["/usr/local/include", "/usr/include"].into_iter().find_map(release_in);
    };
    release_in(&folder).or_else(|| {
        fail(format!("SLURM_INCLUDE_DIR={folder:?} has no slurm/slurm_version.h with a version"))
    })
}

fn release_in(folder: &str) -> Option<(u32, u32)> {
    // Before Slurm 21.08 the version is in the second.
    let headers = ["slurm_version.h", "slurm.h"].map(|name| format!("{folder}/slurm/{name}"));
    let (text, header) = headers.iter().find_map(|it| Some((fs::read_to_string(it).ok()?, it)))?;
    println!("cargo::rerun-if-changed={header}");
    let value = text.lines().find_map(|line| line.strip_prefix("#define SLURM_VERSION_NUMBER"))?;
    let number = u32::from_str_radix(value.trim().strip_prefix("0x")?, 16).ok()?;
    Some((number >> 16, number >> 8 & 0xff))
}

#[cfg(feature = "bindgen")]
fn generate_bindings() {
    println!("cargo::rerun-if-changed=spank.h");
    let builder = bindgen::builder()
        .header("spank.h")
        .clang_args(variable("SLURM_INCLUDE_DIR").map(|folder| format!("-I{folder}")))
        .allowlist_function("spank_(remote|get_item|getenv|setenv|option_register)")
        .allowlist_function("slurm_(error|info|verbose|spank_log)")
        // The list of errors differs in every release, and only success matters here.
        .blocklist_type("spank_err_t|slurm_err_t")
        .raw_line("pub type spank_err_t = ::std::os::raw::c_uint;")
        .prepend_enum_name(false)
        .generate_comments(false)
        .disable_header_comment()
        .layout_tests(false)
        .merge_extern_blocks(true);
    match builder.generate() {
        Ok(bindings) => {
            bindings.write_to_file(out_file("bindings.rs")).expect("OUT_DIR is writable")
        }
        Err(error) => fail(format!("bindgen cannot read Slurm's spank.h: {error}")),
    }
}
