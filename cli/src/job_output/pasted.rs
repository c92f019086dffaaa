//! Undoes what a ticket, a mail or a log shipper has done to a line.

use super::lines::NO_BREAK_SPACE;
use regex::bytes::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

const MAX_LABELS: usize = 5;
const ENTITIES: [(&str, &str); 7] = [
    ("&gt;", ">"),
    ("&lt;", "<"),
    ("&#39;", "'"),
    ("&quot;", "\""),
    ("&nbsp;", " "),
    ("<br>", ""),
    ("&amp;", "&"),
];

/// Without colours, HTML's entities and Markdown's escapes.
pub fn plain(line: &[u8]) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\\([_*\[\]()<>#|.+-])").expect("the tests use it"));
    let mut line = String::from_utf8_lossy(line);
    if !line.is_ascii() || line.contains('\x1b') {
        line = anstream::adapter::strip_str(&line)
            .to_string()
            .replace(NO_BREAK_SPACE, " ")
            .replace('\u{feff}', "")
            .into();
    }
    if memchr::memchr3(b'\\', b'&', b'<', line.as_bytes()).is_some() {
        let unescaped =
            String::from_utf8_lossy(&ESCAPE.replace_all(line.as_bytes(), &b"$1"[..])).into_owned();
        line = ENTITIES
            .iter()
            .fold(unescaped, |text, (entity, plain)| text.replace(entity, plain))
            .into();
    }
    line
}

/// Without the marks of a quotation, and those of code or emphasis around the whole line. It keeps a table's alignment.
pub fn unquoted(line: &str) -> &str {
    let line = line.trim_start_matches('>').trim_end();
    let inner = |mark| line.trim_start_matches([' ', '>']).strip_prefix(mark)?.strip_suffix(mark);
    ["```", "`", "**"].into_iter().find_map(inner).unwrap_or(line)
}

/// The line, and then what is left after each word at its start that looks like a label, a time or the mark of a list.
pub fn without_labels(line: &str) -> impl Iterator<Item = &str> {
    fn after_a_label(line: &str) -> Option<&str> {
        let (word, rest) = line.trim_start().split_once([' ', '\t'])?;
        (is_a_label(word) || rest.trim_start().starts_with("| "))
            .then(|| unquoted(rest).trim_start())
    }
    std::iter::successors(Some(line), |rest| after_a_label(rest)).take(MAX_LABELS + 1)
}

pub fn is_a_label(word: &str) -> bool {
    word.contains(|it: char| it.is_ascii_digit())
        || word.starts_with('[')
        || word.ends_with([':', ']', '>', '|', '#', '*', '-', '+', '%'])
}
