//! When a shard that is dealt to another replica may stop taking new syncs.

use std::time::Duration;

use tokio::time::Instant;

/// A hand-over holds up the other keys of its shard, so it is put off while a sync there is older than this.
const LONG_SYNC: Duration = Duration::from_secs(20);

/// Of one hand-over.
pub struct Patience {
    long_sync: Duration,
    put_off_at: Option<Instant>,
}

impl Patience {
    pub fn new() -> Self {
        Self { long_sync: LONG_SYNC, put_off_at: None }
    }

    pub fn will_wait_for(&mut self, shard: u8, age_of_oldest_sync: Duration) -> bool {
        // The syncs that it was put off for have ended. Where all take that long, it would be put off for ever.
        if let Some(put_off_at) = self.put_off_at.take_if(|at| at.elapsed() > age_of_oldest_sync) {
            self.long_sync = self.long_sync.max(put_off_at.elapsed()).saturating_mul(2);
        }
        if age_of_oldest_sync >= self.long_sync && self.put_off_at.is_none() {
            tracing::info!(shard, "putting off a hand-over, because of a long sync");
            self.put_off_at = Some(Instant::now());
        }
        self.put_off_at.is_none()
    }
}
