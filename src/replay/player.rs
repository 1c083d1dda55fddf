//! The transport that answers from a recording. It answers when it is told to; the director does the telling.

use std::{
    collections::{BTreeMap, VecDeque},
    future::{pending, ready},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{StatusCode, header::RETRY_AFTER};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    comparison::{Comparison, content},
    cut_syncs::CutSyncs,
    journal::{Journal, Verdict},
};
use crate::{
    client::{Failure, Request, Response, Transport, TransportError},
    instruments::current_sync,
    recording::{Call, Entry, JsonText, Recording, Secrecy, as_a_line, join_body, split_body},
    runtime::signal::Signal,
};

/// An extra write fails at once. A loop that tries it again without a pause would keep the replay from going on.
const MOST_EXTRA_WRITES_AT_ONCE: u32 = 10_000;

type Answer = Result<Response, TransportError>;

pub(super) struct Player {
    state: Signal<Exchanges>,
    comparison: Mutex<Comparison>,
    cut_syncs: CutSyncs,
    journal: Arc<Journal>,
    /// When the latest extra write was made, and how many were at that moment.
    extra_writes: Mutex<Option<(Instant, u32)>>,
}

#[derive(Default)]
struct Exchanges {
    /// The recorded requests that have not been made yet, in their order, by what they are about.
    awaited: BTreeMap<String, VecDeque<Arc<Call>>>,
    slots: BTreeMap<u64, Slot>,
    /// The lines that tell of a request which was never sent, by its cluster, method and path.
    unsent: BTreeMap<[String; 3], VecDeque<usize>>,
}

/// Both ends of one exchange. Whichever of the request and its answer comes first, the other finds it here.
struct Slot {
    /// That of the request.
    line: usize,
    is_watch: bool,
    secrecy: Secrecy,
    /// Whether the replay has come to the line of the request, or is exact and so never early.
    is_due: bool,
    is_of_a_cut_sync: bool,
    answer: Option<oneshot::Sender<Answer>>,
    unclaimed: Option<oneshot::Receiver<Answer>>,
    frames: Option<mpsc::UnboundedSender<Result<Bytes, TransportError>>>,
}

impl Player {
    pub fn new(recording: &Recording, journal: Arc<Journal>) -> Self {
        let comparison = Mutex::new(Comparison::new(recording.header()));
        let player = Self {
            state: Signal::default(),
            comparison,
            cut_syncs: CutSyncs::of(&recording.lines),
            journal,
            extra_writes: Mutex::default(),
        };
        let is_exact = recording.header().exact_seed().is_some();
        player.state.update(|state| {
            for line in &recording.lines {
                if let Entry::Unsent { to, method, path } = &line.entry {
                    let target = [to.as_deref().unwrap_or_default(), method, path].map(String::from);
                    state.unsent.entry(target).or_default().push_back(line.number);
                }
                // Whether any other value of `watch` asks for one depends on the server.
                if let Entry::Frame { id, .. } | Entry::End { id } = &line.entry {
                    state.slots.get_mut(id).into_iter().for_each(|slot| slot.is_watch = true);
                }
                let Entry::Request(call) = &line.entry else { continue };
                let (answer, unclaimed) = oneshot::channel();
                let (is_watch, secrecy) =
                    (call.parameter("watch").is_some_and(|it| it == "true"), Secrecy::of(&call.path));
                state.slots.insert(
                    call.id,
                    Slot {
                        line: line.number,
                        is_watch,
                        secrecy,
                        is_due: is_exact,
                        is_of_a_cut_sync: false,
                        answer: Some(answer),
                        unclaimed: Some(unclaimed),
                        frames: None,
                    },
                );
                state.awaited.entry(call.subject()).or_default().push_back(call.clone());
            }
        });
        player
    }

    /// A controller may have learnt of another API since the recording was made. To keep it on the recorded path, that
    /// API is not served.
    fn is_discovery_that_was_never_recorded(&self, request: &Request) -> bool {
        let is_discovery = matches!(request.path.split('/').collect::<Vec<_>>()[..], ["", "api"] | ["", "apis", _, _]);
        is_discovery
            && !request.is_write()
            && self.state.read(|state| !state.awaited.contains_key(&Call::of(0, request, (None, None)).subject()))
    }

    /// Counts an extra write.
    fn is_spinning(&self) -> bool {
        let mut extra_writes = self.extra_writes.lock();
        extra_writes.take_if(|(at, _)| *at != Instant::now());
        let (_, count) = extra_writes.get_or_insert((Instant::now(), 0));
        *count += 1;
        *count > MOST_EXTRA_WRITES_AT_ONCE
    }

    /// Whether the running sync had lost its shard, on the line `loss`, before it could make this request.
    fn comes_too_late(&self, made: &Call, loss: Option<usize>) -> bool {
        loss.is_some_and(|loss| self.state.read(|state| state.is_not_sent_before(made, loss)))
    }

    /// Whether the recorded process gave this request up while it waited for the QPS limit.
    fn was_never_sent(&self, request: &Request, made: &Call) -> bool {
        let target = [request.backend.unwrap_or_default(), &made.method, request.bare_path()].map(String::from);
        let now = self.journal.line();
        self.state.update(|state| {
            let Some(mut lines) = state.unsent.remove(&target) else { return false };
            lines.retain(|line| *line >= now);
            let is_next = lines.pop_front_if(|line| state.is_not_sent_before(made, *line)).is_some();
            state.unsent.insert(target, lines);
            is_next
        })
    }

    /// Whether the controllers have made the request with this id, whose line has come.
    pub fn is_requested(&self, id: u64) -> bool {
        self.state.update(|state| {
            state.slots.get_mut(&id).into_iter().for_each(|slot| slot.is_due = true);
            state.is_claimed(id)
        })
    }

    /// Waits until they have.
    pub async fn requested(&self, id: u64) {
        if !self.is_requested(id) {
            self.state.wait_until(|state| state.is_claimed(id)).await;
        }
    }

    /// Tells the journal how `made` compares with the recorded request that it stands for.
    fn judge(&self, made: &Call, recorded: Option<&Call>) {
        let mut verdict = Verdict {
            subject: made.subject(),
            recorded: recorded.map(|call| call.id),
            content: None,
            is_same: false,
            sync: current_sync(),
        };
        let mut shown = String::new();
        if made.is_write() {
            let mut comparison = self.comparison.lock();
            let body = comparison.masked_body(made, recorded);
            shown = made.text.clone().map_or_else(|| body.to_string(), |text| Secrecy::of(&made.path).text(text));
            verdict.content = Some(content(made, body));
            verdict.is_same = recorded.map(|then| content(then, comparison.masked_body(then, None))) == verdict.content;
        }
        self.journal.requested(verdict, if shown == "null" { "" } else { &shown });
    }

    /// What the recorded write `call` holds, as it was compared.
    pub fn recorded_content(&self, call: &Call) -> String {
        content(call, self.comparison.lock().masked_body(call, None))
    }

    pub fn unchecked_values(&self) -> usize {
        self.comparison.lock().unchecked_values()
    }

    /// Delivers a reply, a frame or an end.
    pub fn play(&self, entry: &Entry) {
        self.state.update(|state| {
            let Some(slot) = entry.answers().and_then(|id| state.slots.get_mut(&id)) else { return };
            let secrecy = slot.secrecy;
            let bytes = |json: &Option<JsonText>, text: &Option<String>| {
                self.comparison.lock().unmasked(secrecy, join_body(json.as_ref(), text.as_ref()))
            };
            match entry {
                Entry::Reply { status, retry_after, body, text, .. } => {
                    let status = StatusCode::from_u16(*status).unwrap_or_default();
                    let mut response = Response::whole(status, bytes(body, text));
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
                Entry::Frame { id, .. } if slot.frames.is_none() => {
                    self.journal.left_the_path(format!(
                        "this frame is lost: request {id} has no open watch, which begins with a reply of status 200"
                    ));
                }
                Entry::Frame { event, text, .. } => {
                    slot.frames.iter().for_each(|to| _ = to.send(Ok(as_a_line(&bytes(event, text)))));
                }
                Entry::Error { failure, message, .. } => slot.fail(TransportError::new(*failure, message)),
                // Its sync was dropped with its shard, and heard of no failure.
                Entry::Abandon { .. } if slot.is_of_a_cut_sync => {}
                // If the client is still waiting in the replay, it must have been a deadline that ended its wait.
                Entry::Abandon { .. } => {
                    slot.fail(TransportError::new(Failure::Timeout, "the server did not answer in time"));
                }
                _ => slot.frames = None,
            }
        });
    }
}

impl Exchanges {
    fn is_not_sent_before(&self, made: &Call, line: usize) -> bool {
        let next = self.awaited.get(&made.subject()).and_then(|calls| self.slots.get(&calls.front()?.id));
        next.is_none_or(|next| next.line > line)
    }

    fn is_claimed(&self, id: u64) -> bool {
        self.slots.get(&id).is_none_or(|slot| slot.unclaimed.is_none())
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
    call: Arc<Call>,
    answer: oneshot::Receiver<Answer>,
}

/// Unless it is exact, a replay can fit in a read that the recorded run had no time for, and give it up again.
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
        // The client asks this to see whether a 404 came from an API server. Not every recording has it.
        if request.path == "/api" && self.is_discovery_that_was_never_recorded(&request) {
            return ready(Ok(Response::whole(StatusCode::OK, r#"{"versions": ["v1"]}"#))).boxed();
        }
        let (body, text) = split_body(&request.body);
        let made = Call::of(0, &request, (body.map(JsonText::from), text));
        let loss = current_sync().and_then(|sync| self.cut_syncs.loss_ahead(&sync, self.journal.line()));
        if (!request.is_watch() && self.was_never_sent(&request, &made)) || self.comes_too_late(&made, loss) {
            return pending().boxed();
        }
        let claimed = self.state.update(|state| {
            let awaited = state.awaited.get_mut(&made.subject())?;
            // Two informers can watch one collection. Each resumes from its own version.
            let version = made.parameter("resourceVersion");
            let place = awaited.iter().take(2).position(|call| call.parameter("resourceVersion") == version);
            let call = awaited.remove(place.unwrap_or(0))?;
            let slot = state.slots.get_mut(&call.id)?;
            slot.is_of_a_cut_sync = loss.is_some();
            let answer = slot.unclaimed.take()?;
            Some(Claim { player: self, call, answer })
        });
        self.judge(&made, claimed.as_ref().map(|claim| &*claim.call));
        async move {
            match claimed {
                Some(mut claim) => match (&mut claim.answer).await {
                    Ok(answer) => answer,
                    Err(_) => pending().await,
                },
                None if self.is_discovery_that_was_never_recorded(&request) => {
                    Ok(Response::whole(StatusCode::NOT_FOUND, "the recorded run did not ask for this API"))
                }
                None if request.is_write() && !self.is_spinning() => {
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
