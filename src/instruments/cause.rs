//! Why a key was added. For diagnosis only: a sync is told the key and nothing else.

use std::fmt;

use crate::{
    Object,
    informer::{Deleted, Event},
    telemetry::trace::{Stage, Tracer},
    workqueue::{DelayEnded, Hint},
};

/// Of the causes that merged into one sync, this many of the latest are kept.
const KEPT: usize = 4;

/// What made someone add a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    /// A plain call of `add`.
    #[default]
    Direct,
    /// Something changed just now.
    Change,
    /// Something was there at the start.
    Initial,
    /// Nothing changed, but it is time to look again.
    Resync,
    /// The delay of `add_after` or `add_rate_limited` ran out.
    Timer,
}

/// Why one add happened. It travels through the queue as that add's hint.
#[derive(Clone, Debug, Default)]
pub struct Cause {
    pub trigger: Trigger,
    /// The version of the thing that changed, by which a worker can recognise the echo of its own write.
    pub version: Option<u64>,
    /// What happened, in words. Only built if someone will read it.
    pub text: Option<Box<str>>,
}

impl Trigger {
    pub fn of(hint: Hint) -> Self {
        match hint.downcast_ref::<Cause>() {
            Some(cause) => cause.trigger,
            None if hint.is::<DelayEnded>() => Self::Timer,
            None => Self::Direct,
        }
    }

    fn is_timed(self) -> bool {
        matches!(self, Self::Resync | Self::Timer)
    }
}

impl Cause {
    pub fn of(hint: Hint) -> Self {
        hint.downcast_ref::<Self>().cloned().unwrap_or_else(|| Trigger::of(hint).into())
    }

    /// The cause of the keys that `event` leads to. It has words only if the name of the `informer` is given.
    pub fn of_event<K: Object>(event: &Event<K>, informer: Option<&str>) -> Self {
        let trigger = match event {
            Event::Added { initial: true, .. } => Trigger::Initial,
            _ if event.is_resync() => Trigger::Resync,
            _ => Trigger::Change,
        };
        let identity = event.object().identity();
        let version = if trigger == Trigger::Change { identity.version() } else { None };
        let text = informer.map(|informer| {
            format!("{informer} {} {} at version {}", event.key(), verb(event), identity.resource_version).into()
        });
        Self { trigger, version, text }
    }

    /// Whether anyone would read why a key was queued.
    pub fn is_wanted(tracer: &Tracer) -> bool {
        tracer.wants(Stage::Queued) || tracing::enabled!(tracing::Level::DEBUG)
    }
}

/// One word for what happened.
pub fn verb<K: Object>(event: &Event<K>) -> &'static str {
    match event {
        Event::Added { initial: true, .. } => "listed",
        Event::Added { .. } => "added",
        Event::Updated { .. } if event.is_resync() => "resynced",
        Event::Updated { .. } => "updated",
        Event::Deleted(Deleted::Final(_)) => "deleted",
        Event::Deleted(Deleted::Tombstone(_)) => "vanished",
    }
}

impl From<Trigger> for Cause {
    fn from(trigger: Trigger) -> Self {
        Self { trigger, ..Self::default() }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.as_deref().unwrap_or(match self.trigger {
            Trigger::Direct => "added by the controller",
            Trigger::Change => "a change",
            Trigger::Initial => "start-up",
            Trigger::Resync => "resync",
            Trigger::Timer => "its delay ran out",
        }))
    }
}

/// The causes of all the adds that merged into one sync.
#[derive(Debug)]
pub struct Causes {
    pub latest: Cause,
    pub count: usize,
    /// Whether each of them was a resync or a timer.
    pub are_all_timed: bool,
    earlier: Vec<Cause>,
}

impl Causes {
    pub fn new(first: Cause) -> Self {
        Self { are_all_timed: first.trigger.is_timed(), latest: first, count: 1, earlier: Vec::new() }
    }

    pub fn merge(&mut self, cause: Cause, keep_earlier: bool) {
        self.count += 1;
        self.are_all_timed &= cause.trigger.is_timed();
        let previous = std::mem::replace(&mut self.latest, cause);
        if keep_earlier {
            self.earlier.push(previous);
            self.earlier.drain(..self.earlier.len().saturating_sub(KEPT - 1));
        }
    }
}

impl fmt::Display for Causes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count - 1 - self.earlier.len() {
            0 => {}
            forgotten => write!(f, "{forgotten} earlier; ")?,
        }
        self.earlier.iter().try_for_each(|cause| write!(f, "{cause}; "))?;
        self.latest.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_causes_are_kept() {
        let cause = |n: u32| Cause { text: Some(n.to_string().into()), ..Cause::default() };
        let mut causes = Causes::new(cause(1));
        (2..=1000).for_each(|n| causes.merge(cause(n), true));
        assert_eq!(causes.to_string(), "996 earlier; 997; 998; 999; 1000");
    }
}
