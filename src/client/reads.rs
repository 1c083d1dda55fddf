//! List and watch. Both decode object by object as the bytes arrive, and never hold a whole body.

use std::future::ready;

use futures_util::{StreamExt, stream};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio_stream::Stream;

use super::{
    Api, Client, Error, Failure, ListOptions, Request, Response, Status, WatchOptions,
    api::with_query,
    is_unset_or_zero,
    negotiation::{Offer, Verb},
    wire::{Decoder, EventType, ListMeta, Raw, WireError},
};
use crate::{Object, ObjectKey, runtime::clock::CENTURY};

/// A snapshot of a collection, or one page of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct List<K> {
    /// The objects.
    pub items: Vec<K>,
    /// Those that do not fit `K`. They exist, so do not take them for deleted.
    pub undecodable: Vec<Undecodable>,
    /// The version to start a watch from.
    pub resource_version: String,
    /// If there is another page, the token for [`ListOptions::continue_from`].
    pub continue_token: Option<String>,
}

/// An object that does not fit the Rust type.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot decode {}: {cause}", key.as_ref().map_or_else(|| "an object with no name".into(), ToString::to_string))]
#[non_exhaustive]
pub struct Undecodable {
    /// Its key, if that much could be read.
    pub key: Option<ObjectKey>,
    /// What does not fit.
    pub cause: String,
    /// Its metadata, as far as that could be read.
    pub metadata: Box<ObjectMeta>,
    /// Whether only its protobuf could not be read, and it will come again as JSON. Users never see such a one.
    pub(crate) comes_again: bool,
}

impl Undecodable {
    pub(crate) fn new(raw: &Raw, cause: String) -> Self {
        let key = raw.header().filter(|header| !header.name.is_empty()).map(|header| header.key());
        Self { key, cause, metadata: Box::new(raw.object_meta()), comes_again: false }
    }
}

/// What a watch reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum WatchEvent<K> {
    /// An object was created, or began to match the selectors.
    Added(K),
    /// An object was changed.
    Modified(K),
    /// An object was deleted, or ceased to match the selectors.
    Deleted(K),
    /// Nothing that matches has changed up to this version.
    #[non_exhaustive]
    Bookmark {
        /// The version to resume from.
        resource_version: String,
        /// Whether this ends the snapshot of a streaming list.
        initial_events_end: bool,
    },
    /// Something happened to an object that does not fit `K`.
    Undecodable(Undecodable),
}

impl<K: Object> Api<K> {
    /// Lists the collection, or a page of it.
    pub async fn list(&self, options: &ListOptions) -> Result<List<K>, Error> {
        // Left to itself, the server takes a version with a limit to mean exactly that old state.
        let would_be_exact = options.limit > 0 && !is_unset_or_zero(&options.resource_version);
        let options =
            &ListOptions { version_match: if would_be_exact { "NotOlderThan" } else { "" }, ..options.clone() };
        match self.list_once(options).await {
            Err(error) if error.asks_to_start_over() => self.list_once(options).await,
            outcome => outcome,
        }
    }

    async fn list_once(&self, options: &ListOptions) -> Result<List<K>, Error> {
        let (mut items, mut undecodable) = (Vec::new(), Vec::new());
        let each = |raw| match self.decode_raw(&raw) {
            Ok(object) => items.push(object),
            Err(error) if error.comes_again => {}
            Err(error) => undecodable.push(error),
        };
        let ListMeta { resource_version, continue_token } = self.list_raw(options, || (), each).await?;
        let continue_token = Some(continue_token).filter(|token| !token.is_empty());
        Ok(List { items, undecodable, resource_version, continue_token })
    }

    /// Opens one watch. The stream ends when the server or the network ends it, and after an error.
    ///
    /// It also ends at the first object that does not decode from protobuf, and all later watches ask for JSON. Watch again
    /// from the last version that it gave. One that began with all objects cannot be resumed, and ends with an error that
    /// [`is_resource_expired`](Error::is_resource_expired).
    ///
    /// To keep up with a collection for good, use an [informer](crate::informer).
    pub async fn watch(
        &self,
        options: &WatchOptions,
    ) -> Result<impl Stream<Item = Result<WatchEvent<K>, Error>> + Send + Unpin + use<K>, Error> {
        // Its first objects come in no order, so it cannot be resumed from the version of the last.
        let begins_with_all = options.initial_events || is_unset_or_zero(&options.resource_version);
        let next = move |state: Option<(Self, RawWatch)>| async move {
            let (api, mut watch) = state?;
            match watch.next().await {
                Ok(None) if begins_with_all && watch.offer.is_given_up() => {
                    Some((Err(watch.request.refused(start_over())), None))
                }
                Ok(frame) => frame.map(|(kind, raw)| (Ok(api.decode_event(kind, &raw)), Some((api, watch)))),
                Err(error) if matches!(error.failure(), Some(Failure::Lost | Failure::Timeout)) => None,
                Err(error) => Some((Err(error), None)),
            }
        };
        let events = stream::unfold(Some((self.clone(), self.watch_raw(options).await?)), next);
        let is_final = |event: &_| !matches!(event, Ok(WatchEvent::Undecodable(Undecodable { comes_again: true, .. })));
        Ok(Box::pin(tokio_stream::StreamExt::filter(events, is_final)))
    }

    fn decode_event(&self, kind: EventType, raw: &Raw) -> WatchEvent<K> {
        let event = match kind {
            EventType::Added => WatchEvent::Added,
            EventType::Modified => WatchEvent::Modified,
            EventType::Deleted => WatchEvent::Deleted,
            EventType::Bookmark => {
                let resource_version = raw.header().unwrap_or_default().resource_version;
                return WatchEvent::Bookmark { resource_version, initial_events_end: raw.ends_initial_events() };
            }
        };
        self.decode_raw(raw).map_or_else(WatchEvent::Undecodable, event)
    }

    pub(crate) fn decode_raw(&self, raw: &Raw) -> Result<K, Undecodable> {
        let named = |object: K| if object.name().is_empty() { Err("it has no name".into()) } else { Ok(object) };
        raw.decode(self.collection().managed_fields).and_then(named).map_err(|cause| self.cannot_read(raw, cause))
    }

    /// What to report of an object that cannot be read. If JSON may do better, this gives up its list or watch.
    pub(crate) fn cannot_read(&self, raw: &Raw, cause: String) -> Undecodable {
        let cause = self.fit_to_tell(cause);
        let Some(reading) = raw.reading() else { return Undecodable::new(raw, cause) };
        self.go_back_to_json(reading, &cause);
        // With no key, it concerns no object, and an informer passes over it.
        Undecodable { key: None, cause, metadata: Box::default(), comes_again: true }
    }

    /// `answered` is called when the server has begun its answer.
    pub(crate) async fn list_raw(
        &self,
        options: &ListOptions,
        answered: impl Fn(),
        mut each: impl FnMut(Raw),
    ) -> Result<ListMeta, Error> {
        let limit = if options.limit == 0 { String::new() } else { options.limit.to_string() };
        let query = [
            ("resourceVersion", &*options.resource_version),
            ("resourceVersionMatch", options.version_match),
            ("limit", &limit),
            ("continue", &options.continue_token),
        ];
        loop {
            let offer = self.offer(Verb::List);
            let (request, mut response) = self.open(&query, &offer).await?;
            answered();
            if let Some(reading) = offer.reading.clone() {
                response.body = response.body.take_while(move |_| ready(!reading.given_up.is_cancelled())).boxed();
            }
            let mut handed_over = 0;
            let hand_over = |raw: Raw| {
                if !offer.is_given_up() {
                    handed_over += 1;
                    each(raw.part_of(offer.reading.as_ref()));
                }
            };
            let outcome = Decoder::new(response).list(hand_over).await;
            if !offer.is_given_up() {
                return outcome.map_err(|error| request.failed(error));
            }
            // The next offer is JSON. The caller must know only if it holds objects that may be gone by then.
            if handed_over > 1 {
                return Err(request.refused(start_over()));
            }
        }
    }

    pub(crate) async fn watch_raw(&self, options: &WatchOptions) -> Result<RawWatch, Error> {
        let timeout =
            options.timeout.map(|timeout| timeout.min(CENTURY).as_secs().max(1).to_string()).unwrap_or_default();
        let mut query = vec![
            ("watch", "true"),
            ("resourceVersion", &options.resource_version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &timeout),
        ];
        if options.initial_events {
            query.extend([("sendInitialEvents", "true"), ("resourceVersionMatch", "NotOlderThan")]);
        }
        let offer = self.offer(Verb::Watch);
        let (request, response) = self.open(&query, &offer).await?;
        Ok(RawWatch { client: self.client().clone(), request, offer, decoder: Decoder::new(response), frames: 0 })
    }

    async fn open(&self, query: &[(&str, &str)], offer: &Offer) -> Result<(Request, Response), Error> {
        let collection = self.collection();
        let (labels, fields) = (collection.labels.to_string(), collection.fields.to_string());
        let query = [query, &[("labelSelector", &labels), ("fieldSelector", &fields)]].concat();
        let path = with_query(collection.resource.path(collection.namespace.as_deref())?, &query);
        let request = Request::new(Method::GET, path).accepting(offer.accept);
        let response = self.client().send(request.clone()).await?;
        Ok((request, response))
    }
}

/// Ends a snapshot that was given up halfway. Whoever pages through a list already knows to start over at this error.
fn start_over() -> Status {
    let message = "it cannot go on in protobuf; ask again".into();
    Status { status: "Failure".into(), message, reason: "Expired".into(), details: None, code: 410 }
}

impl Error {
    pub(crate) fn asks_to_start_over(&self) -> bool {
        self.status() == Some(&start_over())
    }
}

/// An open watch whose objects are not decoded yet.
pub(crate) struct RawWatch {
    client: Client,
    request: Request,
    offer: Offer,
    decoder: Decoder,
    frames: usize,
}

impl RawWatch {
    /// The next frame; `None` at the end. An `ERROR` frame is an error. Not cancellation-safe.
    pub async fn next(&mut self) -> Result<Option<(EventType, Raw)>, Error> {
        if self.offer.is_given_up() {
            // It ends here, and the next watch resends the frame that could not be read.
            if self.frames > 1 {
                return Ok(None);
            }
            // That was its first frame, so nobody needs to know that the same watch is opened again.
            self.offer.reading = None;
            self.decoder = Decoder::new(self.client.send(self.request.clone().accepting(self.offer.json)).await?);
        }
        self.frames += 1;
        match self.decoder.frame().await {
            Ok(Some((kind, raw))) => Ok(Some((kind, raw.part_of(self.offer.reading.as_ref())))),
            // Half a frame is what a connection that closes at the wrong moment leaves. The next watch resends it.
            Err(WireError::Truncated) => Ok(None),
            frame => frame.map_err(|error| self.request.failed(error)),
        }
    }
}

impl Request {
    fn failed(&self, error: WireError) -> Error {
        match error {
            WireError::Transport(cause) => self.broke(cause),
            WireError::Status(status) => self.refused(*status),
            other => self.undecodable(other),
        }
    }
}
