//! Is the plugin built for this Slurm? The file is read, never loaded.

use super::findings::Findings;
use super::slurm::Slurm;
use crate::terminal::shown_path;
use object::{Object, ObjectSection, ObjectSymbol};
use oomslurm::Release;
use std::path::Path;

fn symbol<'a>(library: &object::File<'a>, name: &str) -> Option<&'a [u8]> {
    let symbol = library.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?;
    let section = library.section_by_index(symbol.section_index()?).ok()?;
    section.data_range(symbol.address(), symbol.size()).ok()?
}

fn release_of(path: &Path) -> Result<Release, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot be read: {error}"))?;
    let library = object::File::parse(&bytes[..]).map_err(|_| "is not a shared library")?;
    let version = symbol(&library, "plugin_version").and_then(|bytes| bytes.try_into().ok());
    let version = u32::from_ne_bytes(version.ok_or("is not a Slurm plugin")?);
    if symbol(&library, "plugin_name") != Some(b"oom-detect\0") {
        return Err("is another plugin".into());
    }
    let [_, year, month, _] = version.to_be_bytes();
    Ok(Release(year, month))
}

/// An older Slurm loads a SPANK plugin of any release.
const RELEASE_CHECK_FROM: Release = Release(22, 5);

pub fn check(path: &Path, slurm: Option<&Slurm>, findings: &mut Findings) {
    let name = shown_path(path);
    match (release_of(path), slurm.map(|slurm| &slurm.release)) {
        (Err(reason), _) => findings.fail(format_args!("{name} {reason}.")),
        (Ok(built), Some(running)) if built != *running => {
            let is_checked = *running >= RELEASE_CHECK_FROM;
            let result = if is_checked { "will not load it" } else { "must not use it" };
            findings.fail(format_args!(
                "{name} is built for Slurm {built}, so Slurm {running} {result}. \
                 Build it again with SLURM_VERSION={running}."
            ));
        }
        (Ok(built), _) => findings.ok(format_args!("{name} is built for Slurm {built}.")),
    }
}
