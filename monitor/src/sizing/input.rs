//! The size of a run's input.

use oomparse::Printable;
use oomreport::Size;
use std::ffi::OsStr;
use std::io;
use walkdir::WalkDir;

/// From a size as `--mem` takes it, or from a file or a folder. This can block.
pub fn input_kb(text: &OsStr) -> io::Result<u64> {
    if let Some(size) = text.to_str().and_then(|it| Size::parse(it, 1 << 20)) {
        return Ok(size.as_kb());
    }
    // Workflow tools link a task's input into its folder.
    let bytes = WalkDir::new(text).follow_links(true).into_iter().try_fold(0u64, |sum, entry| {
        let found = entry?.metadata()?;
        Ok(sum.saturating_add(if found.is_file() { found.len() } else { 0 }))
    });
    bytes.map(|it| it.div_ceil(1024)).map_err(|error: walkdir::Error| {
        let path =
            Printable::new(error.path().map_or(text, |it| it.as_os_str()).as_encoded_bytes());
        let cause = error.io_error().map_or("it links to itself".into(), io::Error::to_string);
        io::Error::other(format!("{path}: {cause}"))
    })
}
