//! One handler's buffer, task and resync timer. Mirrors `processorListener` in `tools/cache/shared_informer.go`.

use std::{
    future::ready,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Deleted, Event, InformerError, SharedInformer, health::Health, stored::Stored};
use crate::{
    Env, Object,
    support::{signal::Signal, tasks::unless, trace::Stage},
};

/// An [`Event`] whose objects are still as the store holds them.
pub(super) enum Notice<K> {
    Added(Stored<K>, bool),
    Updated(Stored<K>, Stored<K>),
    Deleted(Stored<K>),
    Vanished(Stored<K>),
    /// Comes after the last of the initial objects.
    Synced,
}

/// The sending end of a handler's buffer. It has no bound, so a slow handler delays nobody and loses nothing.
pub(super) struct Listener<K> {
    buffer: mpsc::UnboundedSender<Notice<K>>,
    health: Arc<Health>,
    resync_period: Duration,
    last_resync: Instant,
    /// Whether it was due at the last check. Only then does it hear of objects that have not changed.
    resyncing: bool,
}

impl<K: Object> Listener<K> {
    /// Also returns the handler's task, which runs until `stop` or the registration ends it.
    pub fn new<F: Future<Output = ()> + Send>(
        mut handler: impl FnMut(Event<K>) -> F + Send + 'static,
        resync_period: Duration,
        (health, env): (&Arc<Health>, &Env),
        stop: CancellationToken,
    ) -> (Self, Registration, BoxFuture<'static, ()>) {
        let (buffer, notices) = mpsc::unbounded_channel();
        let registration = Registration { progress: Arc::default(), stop };
        let mut inbox = Inbox { notices, health: health.clone(), registration: registration.clone() };
        let env = env.clone();
        let task = async move {
            while let Some(notice) = inbox.next().await {
                match notice.into_event() {
                    Some(event) => {
                        let key = std::fmt::from_fn(|f| write!(f, "{}", event.key()));
                        env.trace(Stage::Handler, &inbox.health.name, key, event.verb());
                        handler(event).await;
                    }
                    None => inbox.registration.progress.update(|progress| progress.synced = true),
                }
            }
        };
        (
            Self { buffer, health: health.clone(), resync_period, last_resync: Instant::now(), resyncing: true },
            registration,
            task.boxed(),
        )
    }

    pub fn tell(&self, notice: &Notice<K>) {
        let notice = match notice {
            Notice::Updated(old, new) if !self.resyncing && old.identity() == new.identity() => return,
            Notice::Updated(old, new) => Notice::Updated(old.clone(), new.clone()),
            Notice::Added(object, initial) => Notice::Added(object.clone(), *initial),
            Notice::Deleted(object) => Notice::Deleted(object.clone()),
            Notice::Vanished(object) => Notice::Vanished(object.clone()),
            Notice::Synced => Notice::Synced,
        };
        self.health.backlog.fetch_add(1, Relaxed);
        if self.buffer.send(notice).is_err() {
            self.health.backlog.fetch_sub(1, Relaxed);
        }
    }

    /// Whether its period had passed at `tick`. If so, starts the next one from there. Counted from now, it would end
    /// just after a tick, and so last a whole tick longer.
    pub fn check_resync(&mut self, tick: Instant) -> bool {
        self.resyncing = !self.resync_period.is_zero() && tick.duration_since(self.last_resync) >= self.resync_period;
        if self.resyncing {
            self.last_resync = tick;
        }
        self.resyncing
    }

    pub fn is_removed(&self) -> bool {
        self.buffer.is_closed()
    }
}

impl<K: Object> Notice<K> {
    fn into_event(self) -> Option<Event<K>> {
        Some(match self {
            Self::Added(object, initial) => Event::Added { object: object.get(), initial },
            Self::Updated(old, new) => Event::Updated { old: old.get(), new: new.get() },
            Self::Deleted(object) => Event::Deleted(Deleted::Final(object.get())),
            Self::Vanished(object) => Event::Deleted(Deleted::Tombstone(object.get())),
            Self::Synced => return None,
        })
    }
}

/// The receiving end. However the task ends, dropping this settles the books.
struct Inbox<K> {
    notices: mpsc::UnboundedReceiver<Notice<K>>,
    health: Arc<Health>,
    registration: Registration,
}

impl<K> Inbox<K> {
    async fn next(&mut self) -> Option<Notice<K>> {
        let notice = unless(&self.registration.stop, self.notices.recv()).await??;
        self.health.backlog.fetch_sub(1, Relaxed);
        Some(notice)
    }
}

impl<K> Drop for Inbox<K> {
    fn drop(&mut self) {
        self.notices.close();
        self.health.backlog.fetch_sub(self.notices.len(), Relaxed);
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
        self.progress.wait_for(|progress| (progress.synced || progress.ended).then_some(progress.synced)).await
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

/// Adds a handler that has a resync period of its own, or that needs to wait for something.
#[must_use = "nothing is added until `on_event` or `on_event_async` is called"]
pub struct HandlerBuilder<'a, K> {
    pub(super) informer: &'a SharedInformer<K>,
    pub(super) resync: Option<Duration>,
}

impl<K: Object> HandlerBuilder<'_, K> {
    /// How often to remind this handler of every object. Zero means never, and the least is one second.
    ///
    /// It has no effect on an informer whose own period is zero. Once the informer runs, a period shorter than any
    /// that it had until then is raised to that.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: Some(period), ..self }
    }

    /// Adds a handler that returns quickly and never blocks.
    pub fn on_event(self, mut handler: impl FnMut(Event<K>) + Send + 'static) -> Result<Registration, InformerError> {
        self.on_event_async(move |event| {
            handler(event);
            ready(())
        })
    }

    /// Adds a handler that may take its time. Its events pile up meanwhile, and other handlers are not held up.
    pub fn on_event_async<F: Future<Output = ()> + Send>(
        self,
        handler: impl FnMut(Event<K>) -> F + Send + 'static,
    ) -> Result<Registration, InformerError> {
        self.informer.register(handler, self.resync)
    }
}

crate::support::opaque_debug!(HandlerBuilder<'a, K>);
