//! The transport that answers from a recording. It answers when it is told to; the director does the telling.

use std::{
    collections::{BTreeMap, VecDeque},
    future::pending,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{StatusCode, header::RETRY_AFTER};
use tokio::sync::{mpsc, oneshot};

use crate::{
    client::{Failure, Request, Response, Transport, TransportError},
    instruments::current_sync,
    recording::{Call, Entry, JsonText, Recording, join_body},
    runtime::signal::Signal,
};

type Answer = Result<Response, TransportError>;

/// A request that the replay made, and the recorded one that it stands for.
pub(super) struct Verdict {
    pub made: Call,
    pub recorded: Option<u64>,
    /// The queue and key of the sync that made it.
    pub sync: Option<(String, String)>,
}

pub(super) struct Player {
    state: Signal<Exchanges>,
    on_request: Box<dyn Fn(Verdict) + Send + Sync>,
}

#[derive(Default)]
struct Exchanges {
    /// The recorded requests that have not been made yet, in their order, by what they are about.
    awaited: BTreeMap<String, VecDeque<Call>>,
    slots: BTreeMap<u64, Slot>,
}

/// Both ends of one exchange. Whichever of the request and its answer comes first, the other finds it here.
struct Slot {
    is_watch: bool,
    /// Whether the replay has come to the line of the request.
    is_due: bool,
    answer: Option<oneshot::Sender<Answer>>,
    unclaimed: Option<oneshot::Receiver<Answer>>,
    frames: Option<mpsc::UnboundedSender<Result<Bytes, TransportError>>>,
}

impl Player {
    pub fn new(recording: &Recording, on_request: impl Fn(Verdict) + Send + Sync + 'static) -> Self {
        let player = Self { state: Signal::default(), on_request: Box::new(on_request) };
        player.state.update(|state| {
            for line in &recording.lines {
                let Entry::Request(call) = &line.entry else { continue };
                let (answer, unclaimed) = oneshot::channel();
                let is_watch = call.parameter("watch").is_some();
                state.slots.insert(
                    call.id,
                    Slot { is_watch, is_due: false, answer: Some(answer), unclaimed: Some(unclaimed), frames: None },
                );
                state.awaited.entry(call.subject()).or_default().push_back(call.clone());
            }
        });
        player
    }

    /// A controller may have learnt of another API since the recording was made. To keep it on the recorded path, that
    /// API is not served.
    fn is_discovery_that_was_never_recorded(&self, request: &Request) -> bool {
        let is_discovery = matches!(request.path.split('/').collect::<Vec<_>>()[..], ["", "apis", _, _]);
        is_discovery
            && !request.is_write()
            && self.state.read(|state| !state.awaited.contains_key(&Call::of(0, request).subject()))
    }

    /// Waits until the controllers have made the request with this id.
    pub async fn requested(&self, id: u64) {
        self.state.update(|state| state.slots.get_mut(&id).into_iter().for_each(|slot| slot.is_due = true));
        self.state.wait_until(|state| state.slots.get(&id).is_none_or(|slot| slot.unclaimed.is_none())).await;
    }

    /// Delivers a reply, a frame or an end.
    pub fn play(&self, entry: &Entry) {
        self.state.update(|state| {
            let Some(slot) = entry.answers().and_then(|id| state.slots.get_mut(&id)) else { return };
            match entry {
                Entry::Reply { status, retry_after, body, text, .. } => {
                    let status = StatusCode::from_u16(*status).unwrap_or_default();
                    let mut response = Response::whole(status, join_body(body.as_ref(), text.as_ref()));
                    response
                        .headers
                        .extend(retry_after.iter().filter_map(|value| Some((RETRY_AFTER, value.parse().ok()?))));
                    if slot.is_watch && status == StatusCode::OK {
                        let (frames, mut received) = mpsc::unbounded_channel();
                        response.body =
                            response.body.chain(stream::poll_fn(move |context| received.poll_recv(context))).boxed();
                        slot.frames = Some(frames);
                    }
                    slot.answer.take().into_iter().zip([response]).for_each(|(to, response)| _ = to.send(Ok(response)));
                }
                Entry::Frame { event, text, .. } => {
                    slot.frames.iter().for_each(|to| _ = to.send(Ok(join_body(event.as_ref(), text.as_ref()))));
                }
                Entry::Error { failure, message, .. } => slot.fail(TransportError::new(*failure, message)),
                // If the client is still waiting in the replay, it must have been a deadline that ended its wait.
                Entry::Abandon { .. } => {
                    slot.fail(TransportError::new(Failure::Timeout, "the server did not answer in time"));
                }
                _ => slot.frames = None,
            }
        });
    }
}

impl Slot {
    fn fail(&mut self, error: TransportError) {
        if let Some(answer) = self.answer.take() {
            _ = answer.send(Err(error));
        } else if let Some(frames) = self.frames.take() {
            _ = frames.send(Err(error));
        }
    }
}

/// A recorded request that one of the replay's stands for.
struct Claim<'a> {
    player: &'a Player,
    call: Call,
    answer: oneshot::Receiver<Answer>,
}

/// Backoff is random, so a replay can fit in a read that the recorded run had no time for, and give it up again.
/// The recorded one that it took is then still to come.
impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.player.state.update(|state| {
            let slot = state.slots.get_mut(&self.call.id).filter(|slot| !slot.is_due && !self.call.is_write());
            let Some(slot) = slot else { return };
            slot.unclaimed = Some(std::mem::replace(&mut self.answer, oneshot::channel().1));
            state.awaited.entry(self.call.subject()).or_default().push_front(self.call.clone());
        });
    }
}

impl Transport for Player {
    fn send(&self, request: Request) -> BoxFuture<'_, Answer> {
        let made = Call::of(0, &request);
        let claimed = self.state.update(|state| {
            let awaited = state.awaited.get_mut(&made.subject())?;
            // Two informers can watch one collection. Each resumes from its own version.
            let version = made.parameter("resourceVersion");
            let place = awaited.iter().take(2).position(|call| call.parameter("resourceVersion") == version);
            let call = awaited.remove(place.unwrap_or(0))?;
            let answer = state.slots.get_mut(&call.id)?.unclaimed.take()?;
            Some(Claim { player: self, call, answer })
        });
        (self.on_request)(Verdict {
            made,
            recorded: claimed.as_ref().map(|claim| claim.call.id),
            sync: current_sync(),
        });
        async move {
            match claimed {
                Some(mut claim) => match (&mut claim.answer).await {
                    Ok(answer) => answer,
                    Err(_) => pending().await,
                },
                None if self.is_discovery_that_was_never_recorded(&request) => {
                    Ok(Response::whole(StatusCode::NOT_FOUND, "the recorded run did not ask for this API"))
                }
                None if request.is_write() => {
                    Err(TransportError::new(Failure::Other, "the recording has no such write"))
                }
                None => pending().await,
            }
        }
        .boxed()
    }

    fn json_only(&self) -> bool {
        true
    }
}

impl Call {
    pub(crate) fn is_write(&self) -> bool {
        self.method != "GET"
    }

    /// What it is about: the same for requests that may stand for each other, and fit to be shown.
    pub(crate) fn subject(&self) -> String {
        let mut path = self.path.split('?').next().unwrap_or_default().to_owned();
        let body = self.body.as_ref().filter(|_| self.method == "POST").map(JsonText::parse).unwrap_or_default();
        let text = |pointer| body.pointer(pointer)?.as_str();
        let mut about = Vec::new();
        if !self.is_write() {
            let shown = |name| Some(format!("{name}={}", self.parameter(name)?));
            about
                .extend(["watch", "sendInitialEvents", "labelSelector", "fieldSelector"].into_iter().filter_map(shown));
            // A request for the server's version must not take the answer that was recorded for a whole list.
            about.extend(shown("limit").filter(|limit| limit == "limit=1"));
        } else if !self.is_about_an_event() {
            let name = text("/metadata/name").or(text("/metadata/generateName"));
            about.extend(name.map(str::to_owned));
        } else if let Some((events, name)) = path.split_once("/events/") {
            // An Event is named after its object and the time.
            path = format!("{events}/events/{}.*", name.rsplit_once('.').unwrap_or_default().0);
        } else {
            about.extend([text("/involvedObject/name"), text("/reason")].into_iter().flatten().map(str::to_owned));
        }
        let about = if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) };
        format!("{}{} {path}{about}", self.to.as_ref().map(|to| format!("{to}: ")).unwrap_or_default(), self.method)
    }

    pub(crate) fn is_about_an_event(&self) -> bool {
        let steps: Vec<_> = self.path.split(['/', '?']).collect();
        self.to.is_none() && matches!(steps[..], ["", "api", "v1", "namespaces", _, "events", ..])
    }

    pub(crate) fn parameters(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.path.split_once('?').unwrap_or_default().1.as_bytes())
    }

    fn parameter(&self, name: &str) -> Option<String> {
        self.parameters().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }
}
