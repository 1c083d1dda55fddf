//! The ways to add a handler. Mirrors `AddEventHandler` and `AddEventHandlerWithResyncPeriod`.

use std::{future::ready, time::Duration};

use super::{Event, InformerError, Registration, SharedInformer};
use crate::Object;

impl<K: Object> SharedInformer<K> {
    /// Calls `handler` for every change. It should only note what to do, usually by adding a key to a queue.
    pub fn add_handler(&self, handler: impl FnMut(Event<K>) + Send + 'static) -> Result<Registration, InformerError> {
        self.handler().on_event(handler)
    }

    /// Like [`add_handler`](Self::add_handler), with more choices.
    pub fn handler(&self) -> HandlerBuilder<'_, K> {
        HandlerBuilder { informer: self, resync: None }
    }
}

/// Adds a handler that has a resync period of its own, or that needs to wait for something.
#[must_use = "nothing is added until `on_event` or `on_event_async` is called"]
pub struct HandlerBuilder<'a, K> {
    informer: &'a SharedInformer<K>,
    resync: Option<Duration>,
}

impl<K: Object> HandlerBuilder<'_, K> {
    /// How often to remind this handler of every object. Zero means never, and the least is one second.
    ///
    /// It has no effect on an informer whose own period is zero. A running informer checks for due handlers at a
    /// fixed interval, so a handler that is added later cannot get a shorter period than that.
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
        self.informer.add_listener(handler, self.resync)
    }
}

crate::runtime::opaque_debug!(HandlerBuilder<'a, K>);
