//! `clush -b` and `dshbak` name a node once, between two lines of dashes.

use crate::scan::{Scan, set};

#[derive(Debug, Default)]
pub(super) struct Sections {
    /// Empty outside a section.
    pub host: Vec<u8>,
    /// The line after the latest dashes.
    title: Vec<u8>,
    lines_since_dashes: u8,
}

impl Sections {
    /// Takes every line that is read. Returns whether it ends a section's heading.
    #[inline]
    pub fn add(&mut self, line: &[u8]) -> bool {
        if line.starts_with(b"----------") && line.iter().all(|&byte| byte == b'-') {
            let is_heading = self.lines_since_dashes == 2 && !self.title.is_empty();
            if is_heading {
                set(&mut self.host, &self.title);
            }
            self.lines_since_dashes = u8::from(!is_heading);
            return is_heading;
        }
        self.lines_since_dashes =
            if self.lines_since_dashes == 1 { self.read_title(line) } else { 0 };
        false
    }

    /// `node17`, or `node[1-4] (4)` for several with the same output.
    fn read_title(&mut self, line: &[u8]) -> u8 {
        let mut scan = Scan(line);
        let name =
            scan.take_while(|byte| byte.is_ascii_alphanumeric() || b".-_[],".contains(&byte));
        let is_name = name.len() <= 255 && matches!(scan.0, [] | [b' ', b'(', .., b')']);
        set(&mut self.title, if is_name { name } else { b"" });
        2
    }
}
