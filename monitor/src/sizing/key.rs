//! The name under which a job's runs are kept together.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const FOLDER_SUFFIX: &str = ".runs";
const MAX_NAME_BYTES: usize = 255;

/// It can be a folder's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(String);

fn ends_with_a_uuid(name: &str) -> bool {
    let mut parts = name.rsplit(['-', '_']);
    [12, 4, 4, 4, 8].into_iter().all(|length| {
        parts
            .next()
            .is_some_and(|it| it.len() == length && it.bytes().all(|it| it.is_ascii_hexdigit()))
    })
}

impl Key {
    /// An error ends a sentence.
    pub fn new(text: &str) -> Result<Self, &'static str> {
        match Self(text.into()) {
            _ if text.is_empty() => Err("the key is empty"),
            // A user can set the job's plan by hand, and the key is copied to slurmd's log.
            _ if text.contains(char::is_control) => Err("the key has a control character"),
            key if key.folder_name().len() > MAX_NAME_BYTES => Err(
                "the key is too long. It can have 250 letters or digits, and fewer other characters",
            ),
            key => Ok(key),
        }
    }

    /// Snakemake names all jobs of a run alike, and has the rule in the comment. Nextflow adds each task's tag to its process.
    pub fn of_a_job(name: Option<&str>, comment: Option<&str>) -> Result<Self, &'static str> {
        let before = |text: &'_ str, end| Self::new(text.split(end).next().unwrap_or(text));
        match (name.unwrap_or_default(), comment) {
            (name, Some(comment)) if ends_with_a_uuid(name) && comment.starts_with("rule_") => {
                before(comment, "_wildcards_")
            }
            (name, _) if name.starts_with("nf-") => before(name, "_("),
            (name, _) if !matches!(name, "" | "wrap" | "sbatch") && !ends_with_a_uuid(name) => {
                Self::new(name)
            }
            _ => Err("the job has no name of its own, so give it a key, as in --oom-size=KEY"),
        }
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub(super) fn folder_name(&self) -> String {
        format!("{}{FOLDER_SUFFIX}", utf8_percent_encode(&self.0, ESCAPED))
    }

    pub(super) fn is_a_folder_name(name: &[u8]) -> bool {
        name.ends_with(FOLDER_SUFFIX.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workflow_tools_get_their_key_by_themselves() {
        let uuid = "3f2b8c1e-9a4d-4e6f-8b7a-0c1d2e3f4a5b";
        for (name, comment, key) in [
            (uuid, Some("rule_align_wildcards_a_1"), Some("rule_align")),
            (&format!("lab_{uuid}"), Some("rule_all"), Some("rule_all")),
            (uuid, None, None),
            ("nf-RNASEQ_ALIGN_(sample_(1))", None, Some("nf-RNASEQ_ALIGN")),
            ("nf-INDEX", Some("rule_x"), Some("nf-INDEX")),
            ("fit.sh", Some("rule_of_thumb"), Some("fit.sh")),
            ("wrap", None, None),
            ("sbatch", None, None),
        ] {
            assert_eq!(
                Key::of_a_job(Some(name), comment).ok().as_ref().map(Key::text),
                key,
                "{name}"
            );
        }
    }

    #[test]
    fn no_key_leaves_the_history() {
        let names = ["..", "../a b", "größe"].map(|it| Key::new(it).unwrap().folder_name());
        assert_eq!(names, ["...runs", "..%2Fa%20b.runs", "gr%C3%B6%C3%9Fe.runs"]);
        assert!(Key::new("a\nb").is_err());
        assert!(Key::new(&"a".repeat(250)).is_ok() && Key::new(&"a".repeat(251)).is_err());
    }
}
