//! A line for the user.

use serde::{Deserialize, Serialize};

/// A line of a report, without its newline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// Unless it is fixed, it starts with [`Line::PREFIX`].
    pub text: String,
    /// It has one of the forms that sites' scripts match, and goes out as an error.
    pub fixed: bool,
    /// The text without command lines, if it has any.
    public: Option<String>,
}

impl Line {
    pub const PREFIX: &str = "oom-detect: ";

    /// A line of free wording.
    pub fn note(text: impl AsRef<str>) -> Self {
        Self { text: [Self::PREFIX, text.as_ref()].concat(), fixed: false, public: None }
    }

    pub(crate) fn fixed(text: String) -> Self {
        Self { text, fixed: true, public: None }
    }

    /// A note that quotes a command line, which can hold secrets.
    pub(crate) fn private(text: String, public: String) -> Self {
        Self { public: (public != text).then(|| Self::note(public).text), ..Self::note(text) }
    }

    /// The line as others than the job's user may see it.
    pub fn public(&self) -> Self {
        let text = self.public.as_ref().unwrap_or(&self.text).clone();
        Self { text, fixed: self.fixed, public: None }
    }
}

/// The sentences that there are, as one line.
pub(crate) fn joined<const N: usize>(sentences: [Option<String>; N]) -> Option<String> {
    sentences.into_iter().flatten().reduce(|line, sentence| line + " " + &sentence)
}

/// Scripts take a report's first `--mem=SIZE` as the size to try, so the user's own text shows none.
pub(crate) fn mask_mem_options(text: &str) -> String {
    let options = ["--mem", "--mem-per-cpu", "--mem-per-gpu"];
    options.iter().fold(text.into(), |text, it| text.replace(&format!("{it}="), &format!("{it} ")))
}
