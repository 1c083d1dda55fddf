//! The `Warning` header, in which the server tells of deprecated APIs and unknown fields.

/// The texts of the warnings with code 299 in one header. Stops quietly at anything malformed.
pub(super) fn parse(mut header: &str) -> Vec<String> {
    let mut texts = Vec::new();
    // Each is `code agent "text"`, perhaps followed by a quoted date.
    while let Some((head, rest)) = header.split_once('"') {
        let Some((text, rest)) = quoted(rest) else { break };
        if head.trim_start_matches([',', ' ']).starts_with("299 ") && !text.is_empty() {
            texts.push(text);
        }
        header = rest;
    }
    texts
}

/// Reads up to the closing quote, and returns what follows it too.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut chars, mut plain) = (text.chars(), String::new());
    loop {
        match chars.next()? {
            '"' => return Some((plain, chars.as_str())),
            '\\' => plain.push(chars.next()?),
            c => plain.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_header_may_hold_several_warnings_and_junk() {
        let header =
            r#"299 - "a, \"b\"" "Sat, 25 Aug 2012 23:34:45 GMT", 110 - "stale", 299 - "", 299 x "c", 299 - "open"#;
        assert_eq!(super::parse(header), [r#"a, "b""#, "c"]);
    }
}
