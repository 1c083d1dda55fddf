//! The syncs that were stopped because their shard was lost.
//!
//! Such a sync stood still from the moment that its lease ran out, which no line of a recording marks. So a replay lets
//! it run until it wants to make a request that it did not make then.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    recording::{Entry, Line},
    telemetry::trace::Hold,
};

/// For a queue and a key: the lines from the start of each such sync up to the loss.
pub(super) struct CutSyncs(BTreeMap<(String, String), Vec<Range<usize>>>);

impl CutSyncs {
    pub fn of(lines: &[Line]) -> Self {
        let (mut cut, mut began, mut loss) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new(), None);
        for Line { number, entry, .. } in lines {
            match entry {
                Entry::Shard { hold: Hold::Gone, .. } => loss = Some(*number),
                Entry::Done { queue, key } => {
                    if let (Some(start), Some(loss)) = (began.remove(&(queue, key)), loss) {
                        cut.entry((queue.clone(), key.clone())).or_default().push(start..loss);
                    }
                }
                Entry::Abandon { .. } | Entry::Unsent { .. } | Entry::Clock { .. } => {}
                Entry::Sync { queue, key } => (_, loss) = (began.insert((queue, key), *number), None),
                _ => loss = None,
            }
        }
        Self(cut)
    }

    /// The line that will stop the sync which runs at `line`, if one will.
    pub fn loss_ahead(&self, sync: &(String, String), line: usize) -> Option<usize> {
        self.0.get(sync)?.iter().find(|lines| lines.contains(&line)).map(|lines| lines.end)
    }
}
