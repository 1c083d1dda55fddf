//! Finds where JSON values end. It checks nothing else: serde does, when an object is decoded.

use std::ops::Range;

/// Follows one value through any number of chunks.
#[derive(Default)]
pub(super) struct ValueEnd {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl ValueEnd {
    /// How many bytes of `chunk` still belong to the value, if it ends there.
    pub fn find(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.in_string {
                at += self.string_end(&chunk[at..])?;
            } else if self.depth == 0 && !matches!(chunk.get(at)?, b'"' | b'{' | b'[') {
                // A number or a word ends just before whatever follows it.
                return chunk.iter().position(|&byte| matches!(byte, b',' | b'}' | b']') || byte.is_ascii_whitespace());
            } else {
                match chunk.get(at)? {
                    b'"' => self.in_string = true,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth -= 1,
                    _ => {}
                }
                at += 1;
            }
            if self.depth == 0 && !self.in_string {
                return Some(at);
            }
        }
    }

    /// How many bytes of `chunk` still belong to the current string, closing quote included.
    fn string_end(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.escaped {
                chunk.get(at)?;
                (self.escaped, at) = (false, at + 1);
            }
            at += chunk[at..].iter().position(|&byte| byte == b'"' || byte == b'\\')? + 1;
            if chunk[at - 1] == b'"' {
                self.in_string = false;
                return Some(at);
            }
            self.escaped = true;
        }
    }
}

/// Where a member of an object lies: from the quote that opens its name to the end of its value.
pub(super) struct Member {
    pub start: usize,
    pub value: Range<usize>,
}

/// Finds the member `name` of the object that starts at `json[from]`.
pub(super) fn member(json: &[u8], from: usize, name: &str) -> Option<Member> {
    let (start, value) = member_start(json, from, name)?;
    Some(Member { start, value: value..end_of(json, value)? })
}

/// Where the name and the value of that member begin. Reads no further, so an early member is cheap to find.
pub(super) fn member_start(json: &[u8], from: usize, name: &str) -> Option<(usize, usize)> {
    let mut start = after(json, from, b'{')?;
    loop {
        let name_end = end_of(json, start)?;
        let value = after(json, name_end, b':')?;
        if json.get(start + 1..name_end.checked_sub(1)?)? == name.as_bytes() {
            return Some((start, value));
        }
        start = after(json, end_of(json, value)?, b',')?;
    }
}

/// `json` without `member`, and without one of the commas beside it.
pub(super) fn without(json: &[u8], member: &Member) -> Vec<u8> {
    let (before, rest) = (&json[..member.start], &json[member.value.end..]);
    match rest.trim_ascii_start().strip_prefix(b",") {
        Some(rest) => [before, rest].concat(),
        None => [before.trim_ascii_end().strip_suffix(b",").unwrap_or(before), rest].concat(),
    }
}

fn end_of(json: &[u8], value: usize) -> Option<usize> {
    Some(value + ValueEnd::default().find(json.get(value..)?)?)
}

/// The position past `symbol` and the blanks around it, if that is what comes next.
fn after(json: &[u8], at: usize, symbol: u8) -> Option<usize> {
    let rest = json.get(at..)?.trim_ascii_start().strip_prefix(&[symbol])?;
    Some(json.len() - rest.trim_ascii_start().len())
}
