//! Is the plugin listed in plugstack.conf?

use super::findings::Findings;
use crate::terminal::shown_path;
use oomslurm::plugstack::{Entry, FILE_NAME, collect};
use std::path::Path;

pub fn check(path: &Path, is_configless: bool, findings: &mut Findings) -> Option<Entry> {
    let mut entries = Vec::new();
    let file = match is_configless {
        true => "the controller's plugstack.conf, and run scontrol reconfigure",
        false => "it",
    };
    let cure = format!("Add the line \"optional {FILE_NAME}\" to {file}.");
    match collect(path, 0, &mut entries) {
        Err(error) => findings.fail(format_args!("Cannot read {error}. {cure}")),
        Ok(()) if entries.is_empty() => {
            findings.fail(format_args!("The plugin is not listed in {}. {cure}", shown_path(path)));
        }
        Ok(()) => {}
    }
    let mut entries = entries.into_iter();
    let entry = entries.next()?;
    let place = shown_path(&entry.listed_in);
    match entry.need.as_str() {
        "optional" => findings.ok(format_args!("The plugin is listed in {place}.")),
        "required" => findings.note(format_args!(
            "The plugin is \"required\" in {place}. With \"optional\", jobs also run when it cannot be loaded."
        )),
        _ => findings.fail(format_args!("The plugin's line in {place} must start with \"optional\".")),
    }
    for again in entries {
        findings.fail(format_args!(
            "It is listed again in {}. Keep one line.",
            shown_path(&again.listed_in)
        ));
    }
    Some(entry)
}
