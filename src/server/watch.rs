//! A watch is a cursor into a table's history. It does its work when the client reads from it, so it needs no task.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    Refusal, Storage,
    fields::number,
    reads::Selection,
    store::{Revision, Serialized},
};
use crate::{
    client::{Body, Request},
    runtime::clock::instant_after,
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// For a watch that asks for no timeout. The real server picks from this to twice as much.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1800);

struct WatchCursor {
    store: Arc<Mutex<Storage>>,
    number: u64,
    selection: Selection,
    /// Frames that come before any change.
    opening: VecDeque<Bytes>,
    /// Every change up to this version has been dealt with. `None` after an error.
    cursor: Option<u64>,
    changed: Arc<Notify>,
    next_bookmark: Option<Instant>,
    ends: Instant,
}

enum WatchAction {
    Send(Bytes),
    WaitUntil(Instant),
    End,
}

pub fn open(
    shared: &Arc<Mutex<Storage>>,
    store: &mut Storage,
    selection: Selection,
    request: &Request,
) -> Result<Body, Refusal> {
    let is_set = |name| request.query(name).is_some_and(|value| value == "true");
    let (from, streaming_list) = (number(request, "resourceVersion")?, is_set("sendInitialEvents"));
    if streaming_list != request.query("resourceVersionMatch").is_some_and(|rule| rule == "NotOlderThan") {
        return Err(Refusal::not_modelled("sendInitialEvents and resourceVersionMatch=NotOlderThan, except together"));
    }
    let timeout = Some(number(request, "timeoutSeconds")?).filter(|&seconds| seconds > 0).map(Duration::from_secs);
    let table = store.table(&selection.resource)?;
    let (opening, cursor) = if streaming_list && from > store.version {
        ([error(&Refusal::too_new(from))].into(), None)
    } else if streaming_list || from == 0 {
        let present = table.objects.values().filter(|object| selection.covers(&object.value));
        let added = present.map(|object| frame("ADDED", &selection.shape.render(object)));
        (added.chain(streaming_list.then(|| bookmark(&selection, store.version, true))).collect(), Some(store.version))
    } else if from < store.compacted {
        ([error(&Refusal::expired(from))].into(), None)
    } else {
        (VecDeque::new(), Some(from))
    };
    let watch = WatchCursor {
        store: shared.clone(),
        number: store.watches_opened,
        selection,
        opening,
        cursor,
        changed: table.changed.clone(),
        next_bookmark: is_set("allowWatchBookmarks").then(|| instant_after(BOOKMARK_PERIOD)),
        ends: instant_after(timeout.unwrap_or(DEFAULT_TIMEOUT)),
    };
    store.watches_opened += 1;
    store.watches.insert(watch.number, request.path.clone());
    Ok(stream::unfold(watch, |mut watch| async { Some((Ok(watch.next().await?), watch)) }).fuse().boxed())
}

impl WatchCursor {
    async fn next(&mut self) -> Option<Bytes> {
        let changed = self.changed.clone();
        loop {
            // Created before looking, so that a change in between is not missed.
            let notified = changed.notified();
            match self.step() {
                WatchAction::Send(frame) => return Some(frame),
                WatchAction::WaitUntil(deadline) => _ = timeout_at(deadline, notified).await,
                WatchAction::End => return None,
            }
        }
    }

    fn step(&mut self) -> WatchAction {
        let (store, now) = (self.store.lock(), Instant::now());
        if now >= self.ends || !store.watches.contains_key(&self.number) {
            return WatchAction::End;
        }
        if let Some(frame) = self.opening.pop_front() {
            return WatchAction::Send(frame);
        }
        let (Some(cursor), Some(table)) = (self.cursor, store.tables.get(&self.selection.resource)) else {
            return WatchAction::End;
        };
        if cursor < table.forgotten {
            self.cursor = None;
            return WatchAction::Send(error(&Refusal::expired(cursor)));
        }
        for change in table.changes_after(cursor) {
            let due = change.at.checked_add(store.watch_delay).unwrap_or(self.ends);
            if due > now {
                return WatchAction::WaitUntil(due.min(self.ends));
            }
            self.cursor = Some(change.version);
            if let Some(frame) = event(&self.selection, change) {
                return WatchAction::Send(frame);
            }
        }
        match self.next_bookmark {
            _ if !table.served => WatchAction::End,
            Some(due) if due <= now => {
                self.next_bookmark = Some(now + BOOKMARK_PERIOD);
                WatchAction::Send(bookmark(&self.selection, store.version.max(cursor), false))
            }
            due => WatchAction::WaitUntil(due.map_or(self.ends, |due| due.min(self.ends))),
        }
    }
}

impl Drop for WatchCursor {
    fn drop(&mut self) {
        self.store.lock().watches.remove(&self.number);
    }
}

/// To a watch, an object that starts or stops matching is one that is added or deleted.
fn event(selection: &Selection, change: &Revision) -> Option<Bytes> {
    let [old, new] = [&change.old, &change.new].map(|state| state.as_ref().filter(|it| selection.covers(&it.value)));
    let (kind, object) = match (old, new) {
        (None, Some(new)) => ("ADDED", new.clone()),
        (Some(_), Some(new)) => ("MODIFIED", new.clone()),
        (Some(old), None) => ("DELETED", Serialized::at_version(old.value.clone(), change.version)),
        (None, None) => return None,
    };
    Some(frame(kind, &selection.shape.render(&object)))
}

fn bookmark(selection: &Selection, version: u64, ends_initial_events: bool) -> Bytes {
    let mut object = json!({"apiVersion": selection.resource.api_version(), "kind": selection.resource.kind()});
    if ends_initial_events {
        object["metadata"] = json!({"annotations": {"k8s.io/initial-events-end": "true"}});
    }
    frame("BOOKMARK", &selection.shape.render(&Serialized::at_version(object, version)))
}

fn error(refusal: &Refusal) -> Bytes {
    frame("ERROR", &refusal.status().to_string())
}

fn frame(kind: &str, object: &str) -> Bytes {
    [r#"{"type":""#, kind, r#"","object":"#, object, "}\n"].concat().into()
}
