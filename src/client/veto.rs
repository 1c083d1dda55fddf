//! Stops the writes of one task, because something that it has read may have misled it.

use std::cell::RefCell;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio_util::sync::CancellationToken;

use crate::ObjectKey;

tokio::task_local! {
    static CURRENT: RefCell<Vec<Veto>>;
    /// Is set in a sync, and is cancelled when its workers are told to stop.
    static STOPPING: CancellationToken;
}

/// Why the running task must not write.
#[derive(Clone)]
pub(crate) struct Veto {
    pub reason: String,
    /// Tells apart the cache that the task read.
    pub cache: usize,
    /// The object that the answer lacked, or two of them if there were several. Reading one by its key is then not enough.
    pub missed: Vec<(ObjectKey, Box<ObjectMeta>)>,
    /// Is cancelled once reading again may give a better answer.
    pub outdated: CancellationToken,
    /// Is cancelled before that if the cache has ended, in which case the object may well be as it was.
    pub abandoned: CancellationToken,
}

impl Veto {
    /// One that no object will ever lift.
    pub fn for_good(reason: &str) -> Self {
        let (outdated, abandoned) = Default::default();
        Self { reason: reason.to_owned(), cache: 0, missed: Vec::new(), outdated, abandoned }
    }

    /// Runs `task` so that it can be vetoed. Anywhere else, a veto does nothing.
    pub async fn scope<T>(task: impl Future<Output = T>) -> T {
        CURRENT.scope(RefCell::default(), task).await
    }

    /// Like [`scope`](Self::scope), for a task that is short. Reading again does not lift its veto.
    pub async fn final_scope<T>(stopping: &CancellationToken, task: impl Future<Output = T>) -> T {
        STOPPING.scope(stopping.clone(), Self::scope(task)).await
    }

    /// Whether the running task is in a [`final_scope`](Self::final_scope), as each sync is.
    pub fn is_final_here() -> bool {
        STOPPING.try_with(|_| ()).is_ok()
    }

    /// Whether the running task is a sync whose workers have been told to stop.
    pub fn is_a_last_sync() -> bool {
        STOPPING.try_with(CancellationToken::is_cancelled).unwrap_or(false)
    }

    /// Adds to the vetoes that stand.
    pub fn raise(veto: impl FnOnce() -> Self) {
        _ = CURRENT.try_with(|current| {
            let (mut standing, veto) = (current.borrow_mut(), veto());
            if standing.iter().all(|other| other.outdated != veto.outdated || other.missed.len() < veto.missed.len()) {
                standing.push(veto);
            }
        });
    }

    /// Lifts each veto that is outdated, and whose object the task has read again.
    pub fn lift(was_read_again: impl Fn(&Self) -> bool) {
        let may_go = |veto: &Self| veto.outdated.is_cancelled() && !Self::is_final_here() && was_read_again(veto);
        _ = CURRENT.try_with(|current| current.borrow_mut().retain(|veto| !may_go(veto)));
    }

    /// The first that stands. What was read after it may have been read only because of it.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|current| current.borrow().first().cloned()).ok().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_veto_stands_when_a_later_one_is_lifted() {
        let [first, second] = [1, 2].map(|cache| Veto {
            reason: String::new(),
            cache,
            missed: Vec::new(),
            outdated: CancellationToken::new(),
            abandoned: CancellationToken::new(),
        });
        let task = async {
            Veto::raise(|| first.clone());
            Veto::raise(|| second.clone());
            [&second, &first].map(|veto| {
                veto.outdated.cancel();
                Veto::lift(|_| true);
                Veto::current().map(|standing| standing.cache)
            })
        };
        assert_eq!(Veto::scope(task).await, [Some(1), None]);
    }
}
