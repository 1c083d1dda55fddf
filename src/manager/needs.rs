//! What a controller waits for before its workers start.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::{assembly::AnyInformer, informer::Registration};

/// How long a new shard waits for the informers of other scopes. One may be for a kind that is no longer served.
const OTHER_SCOPES_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Needs {
    /// The numbers of the scopes that lead to this context, the outermost first. Empty for the controller's own.
    place: Vec<u64>,
    pub informers: Vec<Arc<dyn AnyInformer>>,
    /// Those that someone else starts: any that it enqueues from, and the running ones of the context around a scope.
    pub borrowed: Vec<Arc<dyn AnyInformer>>,
    pub handlers: Vec<Registration>,
    /// How often those handlers, and those of the contexts around it, queue every object again. Zero is never.
    pub resync_periods: BTreeSet<Duration>,
}

impl Needs {
    /// The longest of the handlers' periods and `usual`. Zero is never, and so longer than any other.
    pub fn longest_resync(&self, usual: Duration) -> Duration {
        let periods = self.resync_periods.iter().copied().chain([usual]);
        periods.max_by_key(|period| (period.is_zero(), *period)).unwrap_or(usual)
    }

    pub fn has(&self, informer: &dyn AnyInformer) -> bool {
        is_among(&self.informers, informer) || is_among(&self.borrowed, informer)
    }

    pub fn all_informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        [&self.informers[..], &self.borrowed].concat()
    }

    fn synced_informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        self.informers.iter().chain(&self.borrowed).filter(|informer| informer.has_synced()).cloned().collect()
    }
}

/// The needs of a controller's own context, and of all its scopes.
#[derive(Default)]
pub struct AllNeeds {
    of_each: Mutex<Vec<Weak<Mutex<Needs>>>>,
    scopes_made: AtomicU64,
    /// The latest tenure of a shard for which the controller has asked for snapshots, and when it did.
    refreshed_at: Mutex<Option<(u64, Instant)>>,
}

impl AllNeeds {
    /// Counts `needs` in, for as long as the result lives.
    pub fn add(&self, needs: Needs) -> Arc<Mutex<Needs>> {
        let (needs, mut of_each) = (Arc::new(Mutex::new(needs)), self.of_each.lock());
        of_each.retain(|needs| needs.strong_count() > 0);
        of_each.push(Arc::downgrade(&needs));
        needs
    }

    /// Like [`add`](Self::add), for a new scope within the context that has the needs `around`.
    pub fn add_scope(&self, around: &Mutex<Needs>) -> Arc<Mutex<Needs>> {
        let around = around.lock().clone();
        let place = [&around.place[..], &[self.scopes_made.fetch_add(1, Ordering::Relaxed)]].concat();
        let borrowed = around.synced_informers();
        self.add(Needs { place, borrowed, resync_periods: around.resync_periods, ..Needs::default() })
    }

    /// No context outside of the one with the needs `stopped` waits any longer for the informers of the scopes
    /// within it, or for its own if it is a scope. Gives those informers.
    pub fn give_up_on(&self, stopped: &Mutex<Needs>) -> Vec<Arc<dyn AnyInformer>> {
        let place = stopped.lock().place.clone();
        let ending = self.informers_of(|other| !other.is_empty() && other.starts_with(&place));
        for needs in self.living() {
            let mut needs = needs.lock();
            if !needs.place.starts_with(&place) {
                needs.borrowed.retain(|informer| !is_among(&ending, &**informer));
            }
        }
        ending
    }

    /// `outer`, and the needs of each scope within its context.
    pub fn within(&self, outer: &Mutex<Needs>) -> Vec<Arc<Mutex<Needs>>> {
        let place = outer.lock().place.clone();
        self.living().into_iter().filter(|needs| needs.lock().place.starts_with(&place)).collect()
    }

    fn living(&self) -> Vec<Arc<Mutex<Needs>>> {
        self.of_each.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Those that the contexts in certain places start themselves.
    fn informers_of(&self, is_wanted: impl Fn(&[u64]) -> bool) -> Vec<Arc<dyn AnyInformer>> {
        let each = self.living().into_iter().map(|needs| needs.lock().clone());
        each.filter(|needs| is_wanted(&needs.place)).flat_map(|needs| needs.informers).collect()
    }

    /// From when on a snapshot holds all that others wrote, in a process that has led since `leading_since`.
    pub fn new_enough(&self, leading_since: Instant) -> Instant {
        self.refreshed_at.lock().map_or(leading_since, |(_, refreshed_at)| refreshed_at.max(leading_since))
    }

    /// The workers of each scope ask, whenever they start. One snapshot serves them all.
    fn first_asked_for(&self, tenure: u64) -> Instant {
        let mut refreshed_at = self.refreshed_at.lock();
        refreshed_at.take_if(|(latest, _)| *latest < tenure);
        refreshed_at.get_or_insert((tenure, Instant::now())).1
    }

    /// Has each synced informer take a snapshot since `tenure` began, for workers whose context has the needs `own`.
    /// One that has stopped is passed over: its scope has ended.
    pub async fn refresh(&self, own: &Mutex<Needs>, tenure: u64) {
        let asked = self.first_asked_for(tenure);
        let all = Vec::from_iter(self.living().into_iter().flat_map(|needs| needs.lock().synced_informers()));
        all.iter().for_each(|informer| informer.make_current(asked));
        let own = own.lock().clone();
        let of_other_scopes = self.informers_of(|place| !own.place.starts_with(place));
        let around = self.informers_of(|place| own.place.starts_with(place));
        let read_here = own.synced_informers().into_iter().chain(around.into_iter().filter(|it| it.has_synced()));
        for informer in read_here.filter(|informer| !is_among(&of_other_scopes, &**informer)) {
            // It may have synced only while we waited for the one before it.
            informer.make_current(asked);
            informer.wait_until_current(asked).await;
        }
        for informer in all {
            if timeout_at(asked + OTHER_SCOPES_WAIT, informer.wait_until_current(asked)).await.is_err() {
                tracing::warn!(informer = informer.name(), "starting on a new shard without a new snapshot of this");
            }
        }
    }
}

pub fn is_among(informers: &[Arc<dyn AnyInformer>], informer: &dyn AnyInformer) -> bool {
    informers.iter().any(|other| other.id() == informer.id())
}
