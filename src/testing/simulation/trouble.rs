//! What can go wrong, and how often.
//!
//! Each run has its own mix, in which about half of the kinds are left out. With all of them in every run they would
//! hide each other: a crash wipes out the state that a lost reply has corrupted.

use std::time::Duration;

use fastrand::Rng;

use super::scenario::Dice;
use crate::{client::Request, server::Fault};

/// The longest that a write stays on the wire after its sender has given up. It is well within the gap between the
/// renew deadline and the lease duration, beyond which no election can keep two leaders' writes apart.
const LATEST_WRITE: u64 = 1000;
/// How long a client waits for an answer that does not come.
pub const LONGEST_HANG: Duration = Duration::from_secs(70);

/// What happens to one request.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Fault(Fault),
    /// The connection breaks, and the write lands this much later.
    LandsLate(Duration),
    /// The process dies before the request is carried out, or after. The cluster may change while it is down.
    Crash {
        lands: bool,
        meanwhile: Option<Dice>,
    },
    /// The process freezes for this long, before it sends the request or before it reads the reply.
    Freeze {
        lands: bool,
        time: Duration,
    },
    /// The cluster changes just before the request is carried out, or just before it is answered.
    Race {
        lands: bool,
        change: Dice,
    },
    /// Each event of the watch comes up to this long late.
    Lag(Duration),
    /// The watch ends after this long.
    Cut(Duration, Cut),
}

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    Closed,
    Reset,
    MidFrame,
    /// It is silent for this long first.
    Stalled(Duration),
}

/// What happens between requests.
#[derive(Clone, Copy, Debug)]
pub enum Upset {
    Compact,
    CloseWatches,
    /// Watches are closed and refused for this long, and then the history is compacted.
    Gap(Duration),
    /// One process is cut off for this long.
    Partition(Duration),
    Freeze(Duration),
    Crash,
    Terminate,
    TerminateLeader,
    /// The watches of one resource report nothing for this long. The number picks that.
    Hold {
        watch: usize,
        time: Duration,
    },
    /// Nor do those of each process that does not lead.
    BlindStandby(Duration),
    /// From now on, a list that accepts any version gets the present one.
    StaleLists,
}

#[derive(Clone)]
pub struct Mix {
    random: Rng,
    /// A bit for each kind of trouble.
    kinds: u64,
    /// The share of requests that meet a mishap.
    rate: f64,
}

impl Mix {
    pub fn new(mut random: Rng) -> Self {
        let rate = [0.05, 0.2, 0.5][usize::from(random.u8(..3))];
        Self { kinds: random.u64(..), rate, random }
    }

    pub fn time(&mut self, most_millis: u64) -> Duration {
        Duration::from_millis(self.random.u64(1..=most_millis))
    }

    /// One of `count` kinds, unless this run leaves it out.
    fn kind(&mut self, first_bit: u32, count: u32) -> Option<u32> {
        Some(self.random.u32(..count)).filter(|kind| self.kinds >> (first_bit + kind) & 1 == 1)
    }

    pub fn mishap(&mut self, request: &Request) -> Option<Mishap> {
        if request.is_watch() && self.random.bool() {
            return self.watch_mishap();
        }
        // Renewals are many. At the full rate no leader would last long enough to do anything.
        if self.random.f64() >= if request.unrecorded { self.rate / 4.0 } else { self.rate * 1.5 } {
            return None;
        }
        let (lands, is_write, to_api_server) = (self.random.bool(), request.is_write(), request.goes_to_a_cluster());
        Some(Mishap::Fault(match self.kind(0, 16)? {
            0 => Fault::Status([500, 503, 504][usize::from(self.random.u8(..3))]),
            // To a POST, 409 says that the object exists, and the real server does not lie about that.
            1 if is_write && to_api_server && request.method != http::Method::POST => Fault::Status(409),
            1 if request.is_watch() => Fault::Status(410),
            2 if lands => Fault::RetryAfter(self.random.u32(1..4)),
            2 => Fault::Status(429),
            3 => Fault::RefuseConnection,
            4 => Fault::LoseRequest,
            5 | 6 => Fault::LoseReply,
            7 => Fault::Delay(self.time(8000)),
            8 => Fault::DelayReply(self.time(8000)),
            9 if self.random.u8(..4) > 0 => return None,
            9 if to_api_server => Fault::Hang,
            // The client's time limit is for the API server. A real back end brings its own.
            9 => Fault::Delay(LONGEST_HANG),
            10 if is_write && to_api_server => return Some(Mishap::LandsLate(self.time(LATEST_WRITE))),
            11 => return Some(Mishap::Crash { lands, meanwhile: None }),
            12 => return Some(Mishap::Freeze { lands, time: self.time(40_000) }),
            13.. => return Some(Mishap::Race { lands, change: Dice::roll(&mut self.random) }),
            _ => return None,
        }))
    }

    fn watch_mishap(&mut self) -> Option<Mishap> {
        let cut = match self.kind(16, 6)? {
            0 => Cut::Closed,
            1 => Cut::Reset,
            2 => Cut::MidFrame,
            3 => Cut::Stalled(self.time(20_000)),
            4 => return Some(Mishap::Lag(self.time(500))),
            _ => return Some(Mishap::Lag(self.time(8000))),
        };
        Some(Mishap::Cut(self.time(20_000), cut))
    }

    pub fn upset(&mut self) -> Option<Upset> {
        Some(match self.kind(24, 12)? {
            0 => Upset::Compact,
            1 => Upset::CloseWatches,
            2..=4 => Upset::Gap(self.time(10_000)),
            5 => Upset::Partition(self.time(25_000)),
            6 => Upset::Freeze(self.time(40_000)),
            7 => Upset::Crash,
            8 => Upset::Terminate,
            9 => Upset::Hold { watch: usize::from(self.random.u8(..)), time: self.time(10_000) },
            10 => Upset::BlindStandby(self.time(25_000)),
            _ => Upset::StaleLists,
        })
    }
}

impl Mishap {
    /// What it does to a request, in words.
    pub fn describe(self) -> String {
        let moment = |lands| if lands { "after" } else { "before" };
        match self {
            Self::Fault(Fault::Status(code)) => format!("the server answers {code} to"),
            Self::Fault(Fault::RetryAfter(_)) => "the server answers 429 to".into(),
            Self::Fault(Fault::LoseReply) => "the reply is lost to".into(),
            Self::Fault(Fault::Delay(time) | Fault::DelayReply(time)) => format!("it takes {time:?} to answer"),
            Self::Fault(Fault::Hang) => "no answer ever comes to".into(),
            Self::Fault(_) => "the connection breaks before".into(),
            Self::LandsLate(time) => format!("the connection breaks, and {time:?} later the server carries out"),
            Self::Crash { lands, .. } => format!("the process crashes right {}", moment(lands)),
            Self::Freeze { lands, time } => format!("the process freezes for {time:?} right {}", moment(lands)),
            Self::Race { lands, .. } => format!("others act right {}", moment(lands)),
            Self::Lag(time) => format!("events come up to {time:?} late to"),
            Self::Cut(time, _) => format!("{time:?} from now, the connection ends of"),
        }
    }
}
