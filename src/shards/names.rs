//! What replicas of every release must agree on: the shard of a key, and the names of the Leases.

use std::num::NonZeroU8;

use aws_lc_rs::digest::{SHA256, digest};

use crate::ObjectKey;

/// On the Lease of each seat and shard.
pub const LABEL: &str = "kubeloop-shards";
const LONGEST_LABEL_VALUE: usize = 63;

/// The first four bytes of the SHA-256 of `text`, as a big-endian number, modulo `count`.
pub fn shard_of(text: &str, count: NonZeroU8) -> u8 {
    let hash = digest(&SHA256, text.as_bytes());
    let number = hash.as_ref()[..4].iter().fold(0, |number, &byte| number << 8 | u32::from(byte));
    u8::try_from(number % u32::from(count.get())).expect("a remainder is less than its divisor")
}

/// The Leases that go with an election's own.
#[derive(Clone, Copy)]
pub struct LeaseNames<'a>(pub &'a ObjectKey);

impl<'a> LeaseNames<'a> {
    pub fn seat(self, number: u8) -> ObjectKey {
        self.with_suffix(&format!("seat-{number}"))
    }

    pub fn shard(self, number: u8) -> ObjectKey {
        self.with_suffix(&format!("shard-{number}"))
    }

    pub fn leader(self) -> ObjectKey {
        self.with_suffix("leader")
    }

    /// The value of [`LABEL`]: as much of the name as a label can hold.
    pub fn label(self) -> &'a str {
        let name = self.0.name();
        name[..name.floor_char_boundary(LONGEST_LABEL_VALUE)].trim_end_matches(['-', '.'])
    }

    fn with_suffix(self, suffix: &str) -> ObjectKey {
        ObjectKey::new(self.0.namespace().unwrap_or_default(), &format!("{}-{suffix}", self.0.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These come from `sha256sum`. If this fails, an upgrade would put two replicas on one key.
    #[test]
    fn the_shard_of_a_key_never_changes() {
        let shards = |text| [1, 2, 8, 12, 255].map(|count| shard_of(text, NonZeroU8::new(count).unwrap()));
        assert_eq!(shards(""), [0, 0, 2, 2, 155]);
        assert_eq!(shards("default/web"), [0, 1, 1, 1, 205]);
        assert_eq!(shards("node-1"), [0, 0, 6, 2, 206]);
        assert_eq!(shards("é"), [0, 0, 6, 6, 183]);
    }

    #[test]
    fn the_names_of_the_leases_never_change() {
        let (short, long) = (ObjectKey::new("ns", "app"), ObjectKey::new("ns", &format!("{}-b", "a".repeat(62))));
        let names = LeaseNames(&short);
        let keys = [names.seat(0), names.shard(12), names.leader()].map(|key| key.to_string());
        assert_eq!(keys, ["ns/app-seat-0", "ns/app-shard-12", "ns/app-leader"]);
        assert_eq!((LABEL, names.label(), LeaseNames(&long).label()), ("kubeloop-shards", "app", &*"a".repeat(62)));
    }
}
