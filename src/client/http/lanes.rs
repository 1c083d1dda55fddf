//! Which connection a request goes on.
//!
//! HTTP/2 puts all requests on one connection, and a server allows only so many at once there. Go's client then opens
//! another. reqwest waits, and behind watches that wait has no end. Nor does it leave a connection that has gone silent
//! before its pings fail, which is later than a lease runs out.
//!
//! So requests are spread over *lanes*, each an HTTP client with one HTTP/2 connection of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connector::HttpClient;
use crate::client::{ConfigError, Request};

/// What kube-apiserver allows at the least, unless it is told otherwise.
const USUAL_STREAMS: usize = 100;
/// A lower limit is learnt anew after this time, since the server may only have been slow.
const LIMIT_KEPT: Duration = Duration::from_secs(600);
/// Requests that were given up say nothing about their connection, until they have waited this long together.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(500);
/// More than connecting may take.
const SPARE_WAIT: Duration = Duration::from_secs(45);

/// Requests of different purposes never share a lane, so neither writes nor renewals can wait behind watches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Watch,
    Election,
    Other,
}

pub(super) struct Lanes {
    all: Vec<Arc<Lane>>,
    /// How many watches a lane is given. reqwest does not tell us the server's limit, so this is learnt.
    most_watches: usize,
    learnt_at: Instant,
    /// At most one for each purpose.
    spares: Vec<Spare>,
    /// Whether a caller has ever given up on a lane for ordinary requests.
    has_impatient_callers: bool,
}

/// A client for the next lane, which connects in the background.
struct Spare {
    purpose: Purpose,
    client: HttpClient,
    since: Instant,
    connecting: AbortOnDropHandle<()>,
}

struct Lane {
    client: HttpClient,
    purpose: Purpose,
    /// The HTTP/2 requests that have been answered, and whose bodies are still open.
    open_streams: AtomicUsize,
    last_answer: Mutex<Option<Instant>>,
    /// How long requests have waited in vain since then.
    waited: Mutex<Duration>,
}

/// One request's place on a lane, until its body ends.
pub(super) struct Seat {
    lane: Arc<Lane>,
    /// Since when it has been waiting for an answer.
    waiting_since: Option<Instant>,
    is_open_stream: bool,
    /// Whether to [connect a spare](Lanes::connect_a_spare) if its answer is slow to come.
    pub wants_a_spare: bool,
}

impl Purpose {
    pub fn of(request: &Request) -> Self {
        if request.is_watch() {
            Self::Watch
        } else if request.unrecorded {
            Self::Election
        } else {
            Self::Other
        }
    }
}

impl Lanes {
    pub fn new() -> Self {
        Self {
            all: Vec::new(),
            most_watches: USUAL_STREAMS,
            learnt_at: Instant::now(),
            spares: Vec::new(),
            has_impatient_callers: false,
        }
    }

    /// Finds a lane with room, or adds one. Requests on a lane that is left behind go on to their end.
    pub fn take_seat(
        &mut self,
        purpose: Purpose,
        new_client: impl FnOnce() -> Result<HttpClient, ConfigError>,
    ) -> Result<Seat, ConfigError> {
        for given_up in self.all.extract_if(.., |lane| *lane.waited.lock() >= SUSPICIOUS_WAIT) {
            self.has_impatient_callers |= given_up.purpose == Purpose::Other;
        }
        if self.learnt_at.elapsed() >= LIMIT_KEPT {
            self.most_watches = USUAL_STREAMS;
        }
        let most = if purpose == Purpose::Watch { self.most_watches } else { USUAL_STREAMS };
        let seats_taken = |lane: &Arc<Lane>| Arc::strong_count(lane) - 1;
        let lane = if let Some(lane) = self.all.iter().find(|lane| lane.purpose == purpose && seats_taken(lane) < most)
        {
            lane.clone()
        } else {
            let spare = self.use_the_spare(purpose);
            let lane = Arc::new(Lane {
                client: spare.map_or_else(new_client, Ok)?,
                purpose,
                open_streams: AtomicUsize::new(0),
                last_answer: Mutex::default(),
                waited: Mutex::default(),
            });
            self.all.push(lane.clone());
            lane
        };
        // The lane works after all. An idle spare could go silent unnoticed.
        let last_answer = *lane.last_answer.lock();
        self.spares.retain(|spare| spare.purpose != purpose || last_answer <= Some(spare.since));
        let wants_a_spare = match purpose {
            Purpose::Election => true,
            Purpose::Other => self.has_impatient_callers && last_answer.is_none(),
            Purpose::Watch => false,
        };
        Ok(Seat { lane, waiting_since: Some(Instant::now()), is_open_stream: false, wants_a_spare })
    }

    /// One that is still connecting goes on with that. A request on its client takes the connection once it is made.
    fn use_the_spare(&mut self, purpose: Purpose) -> Option<HttpClient> {
        let client = self.spares.iter().find(|spare| spare.purpose == purpose)?.client.clone();
        self.spares.retain(|spare| spare.purpose != purpose || !spare.connecting.is_finished());
        Some(client)
    }

    /// An attempt at a lease, or any call with a time limit, is given up after a while, and a connection that is being
    /// made ends with its request. If connecting takes longer, as when the first name server is down, no attempt would
    /// ever get through. So this connects in the background, with a `request` whose answer does not matter.
    pub fn connect_a_spare(
        &mut self,
        purpose: Purpose,
        request: reqwest::Request,
        new_client: impl FnOnce() -> Result<HttpClient, ConfigError>,
    ) {
        if self.spares.iter().all(|spare| spare.purpose != purpose)
            && let Ok(client) = new_client()
        {
            let sending = client.clone().execute(request);
            let connecting = AbortOnDropHandle::new(tokio::spawn(async { _ = timeout(SPARE_WAIT, sending).await }));
            self.spares.push(Spare { purpose, client, since: Instant::now(), connecting });
        }
    }

    /// For a watch that is slow to open. True if other watches may have filled its connection, and it should move.
    ///
    /// If the server was merely slow, this costs some more connections for a while, and at worst one for each watch.
    pub fn make_room_elsewhere(&mut self, seat: &mut Seat) -> bool {
        let others = seat.lane.open_streams.load(Relaxed);
        if others == 0 {
            return false;
        }
        (self.most_watches, self.learnt_at) = (self.most_watches.min(others), Instant::now());
        seat.waiting_since = None;
        true
    }
}

impl Seat {
    pub fn client(&self) -> HttpClient {
        self.lane.client.clone()
    }

    pub fn answered(&mut self, version: http::Version) {
        self.waiting_since = None;
        *self.lane.last_answer.lock() = Some(Instant::now());
        *self.lane.waited.lock() = Duration::ZERO;
        if version == http::Version::HTTP_2 {
            self.is_open_stream = true;
            self.lane.open_streams.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.is_open_stream {
            self.lane.open_streams.fetch_sub(1, Relaxed);
        }
        // It ended without an answer, and nothing else was answered on its lane meanwhile. The next try dials anew.
        if let Some(since) = self.waiting_since
            && *self.lane.last_answer.lock() <= Some(since)
        {
            *self.lane.waited.lock() += since.elapsed();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_a_watch(lanes: &mut Lanes) -> Seat {
        let tls = rustls::ClientConfig::builder_with_provider(crate::client::http::tls::provider());
        let tls = tls.with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
        let client =
            || Ok(HttpClient::Plain(reqwest::Client::builder().tls_backend_preconfigured(tls).build().unwrap()));
        lanes.take_seat(Purpose::Watch, client).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn one_slow_watch_does_not_lower_the_limit_for_good() {
        let mut lanes = Lanes::new();
        let [mut first, mut slow] = [(); 2].map(|()| open_a_watch(&mut lanes));
        first.answered(http::Version::HTTP_2);
        assert!(lanes.make_room_elsewhere(&mut slow));
        assert!(!Arc::ptr_eq(&open_a_watch(&mut lanes).lane, &first.lane));
        tokio::time::advance(LIMIT_KEPT).await;
        assert!(Arc::ptr_eq(&open_a_watch(&mut lanes).lane, &first.lane));
    }
}
