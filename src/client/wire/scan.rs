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
        if self.depth == 0 && !self.in_string && !matches!(chunk.first()?, b'"' | b'{' | b'[') {
            // A number or a word ends just before whatever follows it.
            return chunk.iter().position(|&byte| matches!(byte, b',' | b'}' | b']') || byte.is_ascii_whitespace());
        }
        let (words, rest) = chunk.as_chunks::<8>();
        for (index, word) in words.iter().enumerate() {
            if !self.leap(*word)
                && let Some(length) = self.walk(word)
            {
                return Some(index * 8 + length);
            }
        }
        Some(words.len() * 8 + self.walk(rest)?)
    }

    /// The rule, byte by byte.
    fn walk(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = *byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            if self.depth == 0 && !self.in_string {
                return Some(index + 1);
            }
        }
        None
    }

    /// Does what [`walk`](Self::walk) would for eight bytes at once, several times faster. It declines, and changes
    /// nothing, if they hold an escape or might end the value.
    fn leap(&mut self, bytes: [u8; 8]) -> bool {
        let word = u64::from_le_bytes(bytes);
        // A byte is in a string if an odd number of quotes lead up to it.
        let in_string = running_totals(marks(word, b'"') + u64::from(self.in_string)) & ONES;
        // Square brackets differ from curly ones in this bit alone.
        let curly = word | (0x20 * ONES);
        let count = |bracket| usize::from(running_totals(marks(curly, bracket) & !in_string).to_le_bytes()[7]);
        let (opened, closed) = (count(b'{'), count(b'}'));
        if self.escaped || marks(word, b'\\') != 0 || closed >= self.depth {
            return false;
        }
        (self.depth, self.in_string) = (self.depth + opened - closed, in_string >> 56 == 1);
        true
    }
}

/// A 1 in each of eight bytes.
const ONES: u64 = u64::from_le_bytes([1; 8]);

/// A 1 in each byte of `word` that is `wanted`, and 0 in the others.
fn marks(word: u64, wanted: u8) -> u64 {
    let difference = word ^ (u64::from(wanted) * ONES);
    // Adding 127 to the low seven bits of a byte carries into the eighth, unless they are all zero.
    let differs = ((difference & (0x7f * ONES)) + 0x7f * ONES) | difference;
    !differs >> 7 & ONES
}

/// In each byte, the sum of that byte of `marks` and those before it.
fn running_totals(marks: u64) -> u64 {
    marks.wrapping_mul(ONES)
}

/// Where a member of an object lies: from the quote that opens its name to the end of its value.
pub(super) struct JsonMember {
    pub start: usize,
    pub value: Range<usize>,
}

/// Finds the member `name` of the object that starts at `json[from]`.
pub(super) fn member(json: &[u8], from: usize, name: &str) -> Option<JsonMember> {
    let (start, value) = member_start(json, from, name)?;
    Some(JsonMember { start, value: value..end_of(json, value)? })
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
pub(super) fn without(json: &[u8], member: &JsonMember) -> Vec<u8> {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn leaping_finds_the_same_end_as_walking(
            depth in 1..12_usize,
            text in prop::collection::vec(prop::sample::select(&b"\"\"\"{[}]\\abcdefg;=\x02\xa2\xdb\xfd"[..]), 0..200),
            chunk_length in 1..64_usize,
        ) {
            let json = [vec![b'['; depth], text].concat();
            let mut end = ValueEnd::default();
            let mut chunks = json.chunks(chunk_length).enumerate();
            let found = chunks.find_map(|(index, chunk)| Some(index * chunk_length + end.find(chunk)?));
            prop_assert_eq!(found, ValueEnd::default().walk(&json));
        }
    }
}
