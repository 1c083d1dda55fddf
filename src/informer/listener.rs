//! One handler's buffer, task and resync timer. Mirrors `processorListener` in `tools/cache/shared_informer.go`.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Event, InformerObserver, StoredEvent, StoredObject};
use crate::{
    Object,
    runtime::{signal::Signal, tasks::unless_cancelled, time_slice::give_way},
};

/// An empty buffer keeps room for this many events, and gives back what a burst made it take.
const SPARE_ROOM: usize = 64;

/// The informer's end of one handler.
pub struct Listener<K> {
    buffer: Buffer<K>,
    pub registration: Registration,
    resync_period: Duration,
    last_resync: Instant,
    /// Whether it was due for a resync at the last check. Only then does it hear of objects that have not changed.
    pub is_syncing: bool,
}

/// It has no bound, so a slow handler delays nobody and loses nothing. client-go's `pendingNotifications`.
type Buffer<K> = Arc<Signal<VecDeque<Notification<K>>>>;

enum Notification<K> {
    Event(StoredEvent<K>),
    /// Comes after the last of the initial objects.
    Synced,
}

impl<K: Object> Listener<K> {
    pub fn new(resync_period: Duration, stop: CancellationToken) -> Self {
        Self {
            buffer: Buffer::default(),
            registration: Registration { progress: Arc::default(), stop },
            resync_period,
            last_resync: Instant::now(),
            is_syncing: true,
        }
    }

    pub fn add(&self, event: StoredEvent<K>) {
        self.buffer.update(|buffer| buffer.push_back(Notification::Event(event)));
    }

    /// Marks the end of the initial objects.
    pub fn add_synced_mark(&self) {
        self.buffer.update(|buffer| buffer.push_back(Notification::Synced));
    }

    /// The handler's task: it takes one event after another from the buffer, until the registration is removed.
    pub fn run<F: Future<Output = ()> + Send>(
        &self,
        mut handler: impl FnMut(Event<K>) -> F + Send + 'static,
        observer: Arc<dyn InformerObserver<K>>,
    ) -> BoxFuture<'static, ()> {
        let inbox = Inbox { buffer: self.buffer.clone(), registration: self.registration.clone() };
        Box::pin(async move {
            while let Some(notification) = inbox.pop().await {
                match notification {
                    Notification::Event(stored) => {
                        let event = stored.map(StoredObject::object);
                        observer.handling(&event);
                        handler(event).await;
                    }
                    Notification::Synced => inbox.registration.progress.update(|progress| progress.synced = true),
                }
            }
        })
    }

    /// Whether its period had passed at `tick`. If so, the next period starts at `tick`. If it started now, it would
    /// end just after a later tick, and so last a whole tick too long.
    pub fn should_resync(&mut self, tick: Instant) -> bool {
        self.is_syncing = !self.resync_period.is_zero() && tick.duration_since(self.last_resync) >= self.resync_period;
        if self.is_syncing {
            self.last_resync = tick;
        }
        self.is_syncing
    }

    pub fn has_ended(&self) -> bool {
        self.registration.progress.read(|progress| progress.ended)
    }

    /// How many events wait for the handler.
    pub fn backlog(&self) -> usize {
        if self.has_ended() { 0 } else { self.buffer.read(VecDeque::len) }
    }
}

/// The task's end of the buffer. However the task ends, dropping this tells those who wait for it.
struct Inbox<K> {
    buffer: Buffer<K>,
    registration: Registration,
}

impl<K> Inbox<K> {
    /// `None` once the registration is removed.
    async fn pop(&self) -> Option<Notification<K>> {
        // A handler that never waits would otherwise keep its thread until the buffer is empty.
        give_way().await;
        unless_cancelled(&self.registration.stop, self.buffer.wait_until(|buffer| !buffer.is_empty())).await?;
        self.buffer.update(|buffer| {
            let next = buffer.pop_front();
            if buffer.is_empty() {
                buffer.shrink_to(SPARE_ROOM);
            }
            next
        })
    }
}

impl<K> Drop for Inbox<K> {
    fn drop(&mut self) {
        self.buffer.set(VecDeque::new());
        self.registration.progress.update(|progress| progress.ended = true);
    }
}

/// A handler that was added to an informer. Dropping this leaves the handler in place.
#[derive(Clone, Debug)]
pub struct Registration {
    progress: Arc<Signal<Progress>>,
    stop: CancellationToken,
}

#[derive(Debug, Default)]
struct Progress {
    synced: bool,
    ended: bool,
}

impl Registration {
    /// Whether the handler has returned from every object of the first snapshot. It never turns false again.
    pub fn has_synced(&self) -> bool {
        self.progress.read(|progress| progress.synced)
    }

    /// Waits for [`has_synced`](Self::has_synced). False if the handler ended first.
    pub async fn wait_for_sync(&self) -> bool {
        self.progress.wait_until(|progress| progress.synced || progress.ended).await;
        self.has_synced()
    }

    /// Removes the handler, and discards the events that wait for it. A call that is under way goes on.
    pub fn remove(&self) {
        self.stop.cancel();
    }

    /// Removes the handler, and waits until it is not running. Its informer must have been started.
    pub async fn shut_down(&self) {
        self.remove();
        self.progress.wait_until(|progress| progress.ended).await;
    }
}
