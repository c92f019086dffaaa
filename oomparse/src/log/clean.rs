//! Undoes what a line picked up on its way.

use crate::scan::Scan;

/// Whether a colour or a no-break space may come before a victim's name. Inside the name it would be the name's own.
pub(super) fn starts_styled(line: &[u8]) -> bool {
    memchr::memchr3(0x1b, 0xc2, b'(', line).is_some_and(|at| line[at] != b'(')
}

/// Removes colours, and turns no-break spaces into plain ones. False if there were none.
pub(super) fn strip_styles(line: &[u8], out: &mut Vec<u8>) -> bool {
    if memchr::memchr2(0x1b, 0xc2, line).is_none() {
        return false;
    }
    out.clear();
    let mut scan = Scan(line);
    while let Some((&byte, tail)) = scan.0.split_first() {
        let mut style = scan;
        if style.eat(b"\x1b[") {
            style.take_while(|byte| byte.is_ascii_digit() || byte == b';' || byte == b':');
            if style.eat(b"m") || style.eat(b"K") {
                scan = style;
                continue;
            }
        }
        if scan.eat("\u{a0}".as_bytes()) {
            out.push(b' ');
        } else {
            out.push(byte);
            scan.0 = tail;
        }
    }
    out.len() < line.len()
}

/// Turns rsyslog's `#012` back into the control byte.
pub(super) fn decode_octal<'a>(text: &'a [u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr::memchr(b'#', text).is_none() {
        return text;
    }
    out.clear();
    let mut rest = text;
    loop {
        let byte;
        (byte, rest) = match rest {
            [b'#', b'0', high @ b'0'..=b'3', low @ b'0'..=b'7', rest @ ..] => {
                ((high - b'0') * 8 + low - b'0', rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return out,
        };
        out.push(byte);
    }
}
