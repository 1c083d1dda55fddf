//! Stops the writes of one task, because something that it has read may have misled it.

use std::cell::RefCell;

use tokio_util::sync::CancellationToken;

tokio::task_local! {
    static CURRENT: RefCell<Option<Veto>>;
    static IS_FINAL: ();
}

/// Why the running task must not write.
#[derive(Clone)]
pub(crate) struct Veto {
    pub reason: String,
    /// Is cancelled once reading again may give a better answer.
    pub outdated: CancellationToken,
}

impl Veto {
    /// Runs `task` so that it can be vetoed. Anywhere else, a veto does nothing.
    pub async fn scope<T>(task: impl Future<Output = T>) -> T {
        CURRENT.scope(RefCell::new(None), task).await
    }

    /// Like [`scope`](Self::scope), for a task that is short. Reading again does not lift its veto.
    pub async fn final_scope<T>(task: impl Future<Output = T>) -> T {
        IS_FINAL.scope((), Self::scope(task)).await
    }

    pub fn raise(veto: impl FnOnce() -> Self) {
        _ = CURRENT.try_with(|current| current.replace(Some(veto())));
    }

    pub fn lift_if_outdated() {
        let may_go = |veto: &mut Self| veto.outdated.is_cancelled() && IS_FINAL.try_get().is_err();
        _ = CURRENT.try_with(|current| current.borrow_mut().take_if(may_go));
    }

    pub fn current() -> Option<Self> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }
}
