//! Where a reflector gets its lists and watches, with each object decoded.
//! Mirrors `tools/cache/listwatch.go` and `tools/pager/pager.go`.

use std::{
    any::Any,
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::{Instant, timeout};

use super::{
    Delta, InformerObserver, Lister, Stored,
    fifo::{Change, Snapshot},
};
use crate::{
    Object, ObjectKey,
    client::{
        Api, Error, ListOptions, RawWatch, Undecodable, WatchOptions,
        wire::{EventType, ListMeta, Raw},
    },
};

/// A watch that takes longer than this to open is reported, and so is a page of a list that takes as long to begin.
pub(super) const OVERDUE: Duration = Duration::from_secs(15);

/// Changes each object before it is cached. client-go's `TransformFunc`.
pub type Transform<K> = Arc<dyn Fn(&mut K) + Send + Sync>;

/// Turns the bytes of one object into what the store will hold.
pub trait Intake<K>: Any + Send + Sync {
    fn take_in(&self, api: &Api<K>, raw: &Raw, transform: Option<&Transform<K>>) -> TakenIn<K>;
}

pub type TakenIn<K> = Result<(ObjectKey, Stored<K>), Undecodable>;

/// The plain intake: the store holds the decoded object.
pub struct KeepDecoded;

impl<K: Object> Intake<K> for KeepDecoded {
    fn take_in(&self, api: &Api<K>, raw: &Raw, transform: Option<&Transform<K>>) -> TakenIn<K> {
        let mut object = decode(api, raw, transform)?;
        if raw.leaves_spare_capacity() || transform.is_some() {
            object.shrink_to_fit();
        }
        Ok((object.key(), Arc::new(object)))
    }
}

pub fn decode<K: Object>(api: &Api<K>, raw: &Raw, transform: Option<&Transform<K>>) -> Result<K, Undecodable> {
    let mut object = api.decode_raw(raw)?;
    if let Some(transform) = transform {
        transform(&mut object);
    }
    Ok(object)
}

pub struct ListWatch<K> {
    pub api: Api<K>,
    pub intake: Box<dyn Intake<K>>,
    /// Set when the informer starts, so that all objects pass through the same one.
    pub transform: OnceLock<Transform<K>>,
    /// Most objects of a second list are in the cache already, and need not be decoded again.
    pub cache: Lister<K>,
    pub observer: Arc<dyn InformerObserver<K>>,
}

/// A complete list.
pub struct Listed<K> {
    pub snapshot: Snapshot<K>,
    /// Whether the server answered in pages.
    pub paginated: bool,
}

/// An open watch.
pub struct Watch<'a, K> {
    source: &'a ListWatch<K>,
    frames: RawWatch,
    /// Whether this is a streaming list that is still sending the objects that exist.
    in_initial_events: bool,
    /// When it was asked for or, in a streaming list, when its initial events ended.
    pub started: Instant,
}

impl<K: Object> ListWatch<K> {
    /// Lists a state that is no older than `resource_version`, in pages of `limit` objects; 0 asks for no pages.
    pub async fn list(&self, resource_version: &str, limit: u32) -> Result<Listed<K>, Error> {
        let all_at_once = ListOptions::default().resource_version(resource_version);
        let mut listed = Listed { snapshot: Snapshot::new(), paginated: false };
        match self.list_pages(all_at_once.clone().limit(limit), &mut listed).await {
            // The server forgot that state while we paged through it. A list without pages cannot meet that fate.
            Err(error) if error.is_resource_expired() && listed.paginated => {
                listed.snapshot = Snapshot::new();
                // That error also ends a list that cannot go on in protobuf, which is no fault of its pages.
                let limit = if error.asks_to_start_over() { limit } else { 0 };
                self.list_pages(all_at_once.limit(limit), &mut listed).await?;
            }
            outcome => outcome?,
        }
        Ok(listed)
    }

    async fn list_pages(&self, mut page: ListOptions, listed: &mut Listed<K>) -> Result<(), Error> {
        let mut token = String::new();
        loop {
            let metadata = self.read_page(&page, &mut listed.snapshot).await?;
            if token.is_empty() {
                listed.snapshot.resource_version = metadata.resource_version;
            }
            if metadata.continue_token.is_empty() {
                return Ok(());
            }
            if metadata.continue_token == token {
                let request = format!("list {}", self.api.collection());
                return Err(Error::Decode { request, cause: "a page leads to itself".into() });
            }
            listed.paginated = true;
            token = metadata.continue_token;
            page = page.continue_from(&token);
        }
    }

    async fn read_page(&self, page: &ListOptions, snapshot: &mut Snapshot<K>) -> Result<ListMeta, Error> {
        let has_begun = AtomicBool::new(false);
        let answered = || has_begun.store(true, Ordering::Relaxed);
        let mut reading = pin!(self.api.list_raw(page, answered, |raw| {
            if let Some((key, object)) = self.cached_or_decoded(&raw) {
                snapshot.insert(key, object);
            }
        }));
        if let Ok(outcome) = timeout(OVERDUE, &mut reading).await {
            return outcome;
        }
        if !has_begun.load(Ordering::Relaxed) {
            self.observer.stalled(&format!("unreachable: the server has not answered a list within {OVERDUE:?}"));
        }
        reading.await
    }

    pub async fn watch(&self, options: &WatchOptions) -> Result<Watch<'_, K>, Error> {
        let started = Instant::now();
        let frames = self.api.watch_raw(options).await?;
        Ok(Watch { source: self, frames, in_initial_events: options.initial_events, started })
    }

    pub fn take_in(&self, raw: &Raw) -> TakenIn<K> {
        self.intake.take_in(&self.api, raw, self.transform.get())
    }

    /// The key of `raw`, and the object or why it does not decode. `None` if not even its name can be read.
    fn decoded(&self, raw: &Raw) -> Option<(ObjectKey, Result<Stored<K>, Undecodable>)> {
        match self.take_in(raw) {
            Ok((key, object)) => Some((key, Ok(object))),
            Err(error) => {
                self.observer.undecodable(&error);
                Some((error.key.clone()?, Err(error)))
            }
        }
    }

    fn cached_or_decoded(&self, raw: &Raw) -> Option<(ObjectKey, Result<Stored<K>, Undecodable>)> {
        match self.cached_copy(raw) {
            Some((key, object)) => Some((key, Ok(object))),
            None => self.decoded(raw),
        }
    }

    /// The cached copy of `raw`, if that is the same version. Finding out costs far less than decoding.
    fn cached_copy(&self, raw: &Raw) -> Option<(ObjectKey, Stored<K>)> {
        let store = self.cache.store.read();
        let objects = &store.contents().objects;
        if objects.is_empty() {
            return None;
        }
        let header = raw.header()?;
        let (key, cached) = objects.get_key_value(&header.key())?;
        let is_same = !header.resource_version.is_empty()
            && cached.identity().resource_version == header.resource_version
            && cached.identity().uid == header.uid;
        is_same.then(|| (key.clone(), cached.clone()))
    }

    /// Whether the server sent an object of some other kind.
    fn is_foreign(&self, raw: &Raw) -> bool {
        let Some(kind) = raw.kind() else { return false };
        let is_bare_metadata = K::METADATA_ONLY && kind == b"PartialObjectMetadata";
        kind != self.api.resource().kind().as_bytes() && !is_bare_metadata
    }
}

impl<K: Object> Watch<'_, K> {
    /// The next change or bookmark. `None` when the server has closed the watch.
    pub async fn next(&mut self) -> Result<Option<Delta<K>>, Error> {
        while let Some((kind, raw)) = self.frames.next().await? {
            if let Some(delta) = self.delta_of(kind, &raw) {
                return Ok(Some(delta));
            }
        }
        Ok(None)
    }

    /// `None` for a frame that makes no sense, and is skipped.
    fn delta_of(&mut self, kind: EventType, raw: &Raw) -> Option<Delta<K>> {
        let source = self.source;
        if source.is_foreign(raw) {
            let cause = format!("it is not a {}", source.api.resource().kind());
            source.observer.skipped(&Undecodable::new(raw, cause));
            return None;
        }
        if kind == EventType::Bookmark {
            let resource_version = self.version_in_header(raw)?;
            let ends_initial_events = self.in_initial_events && raw.ends_initial_events();
            if ends_initial_events {
                self.in_initial_events = false;
                self.started = Instant::now();
            }
            return Some(Delta::Bookmark { resource_version, ends_initial_events });
        }
        let (key, object) =
            if self.in_initial_events { source.cached_or_decoded(raw)? } else { source.decoded(raw)? };
        let resource_version = match &object {
            Ok(object) => object.identity().resource_version.to_owned(),
            Err(_) => self.version_in_header(raw)?,
        };
        Some(Delta::Changed(Change { kind, key, resource_version, object }))
    }

    /// After the initial events, a frame with neither an object nor a version says nothing.
    fn version_in_header(&self, raw: &Raw) -> Option<String> {
        let version = raw.header().unwrap_or_default().resource_version;
        (self.in_initial_events || !version.is_empty()).then_some(version)
    }
}
