//! Splits a JSON object into its members, for the monitor, which has no JSON library.

/// Each key, with its value as it is written. `None` unless the text is one object.
pub(crate) fn members(text: &str) -> Option<Vec<(&str, &str)>> {
    let inside = text.trim().strip_prefix('{')?.strip_suffix('}')?;
    let (mut depth, mut is_in_a_string, mut is_escaped) = (0_u32, false, false);
    let pieces = inside.split(|char| {
        match char {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = true,
            '"' => is_in_a_string = !is_in_a_string,
            '{' | '[' if !is_in_a_string => depth += 1,
            '}' | ']' if !is_in_a_string => depth = depth.saturating_sub(1),
            _ => return char == ',' && depth == 0 && !is_in_a_string,
        }
        false
    });
    let member = |piece| {
        let (key, rest) = str::trim(piece).strip_prefix('"')?.split_once('"')?;
        Some((key, rest.trim_start().strip_prefix(':')?.trim()))
    };
    pieces.map(member).collect()
}

#[test]
fn only_the_objects_own_keys_count() {
    let text = r#"{"a":"x\",\"b\":1", "list":[{"b":2,"c":3}],"b" : 4}"#;
    let expected = [("a", r#""x\",\"b\":1""#), ("list", r#"[{"b":2,"c":3}]"#), ("b", "4")];
    assert_eq!(members(text).unwrap(), expected);
    assert_eq!(members("{\"a\":1,b}"), None);
}
