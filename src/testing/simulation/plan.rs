//! Everything that is done to one run, as data. So a run can be made by chance or by design, and can be shrunk.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::{
    scenario::Dice,
    trouble::{Mishap, Mix, Upset},
};
use crate::client::{ApiPath, Request};
use crate::drive::in_cluster;

/// A storm has this many parts, with a lull between each two.
const GUSTS: u32 = 3;

#[derive(Clone)]
pub struct Plan {
    /// Decides the cluster at the start, the processes' jitter and the time on the wire.
    pub seed: u64,
    pub setting: Setting,
    pub cues: Vec<Cue>,
    pub strikes: Strikes,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Setting {
    /// How many processes contend for the lease. With none, one process runs unelected.
    pub candidates: usize,
    /// Whether the server refuses streaming lists, and cuts plain ones into tiny pages.
    pub is_old_server: bool,
    /// The longest time that a request or a reply is on the wire, in milliseconds.
    pub latency: u64,
}

/// What happens between requests, one after the other.
#[derive(Clone, Debug)]
pub enum Cue {
    Pause(Duration),
    Churn(Dice),
    /// If it concerns one process, the number picks that.
    Upset(Upset, usize),
    /// Waits until the controllers have stopped writing, and are in no sync.
    Rest,
    /// Trouble stops, the cluster must converge, and trouble begins again.
    Lull,
}

/// What happens to requests.
#[derive(Clone)]
pub enum Strikes {
    Random(Mix),
    Listed(BTreeMap<Spot, Mishap>),
}

/// One request of a run: what it is about, and how many like it came before. It keeps this name if others are dropped.
pub type Spot = (String, u32);

pub fn subject_of(request: &Request) -> String {
    let verb = if request.is_watch() { "WATCH" } else { request.method.as_str() };
    // The name of an Event has the time in it.
    let path = if is_about_events(request) { "events" } else { request.bare_path() };
    format!("{verb} {}{path}", in_cluster(request.backend.unwrap_or_default()))
}

pub fn is_about_events(request: &Request) -> bool {
    request.goes_to_a_cluster() && ApiPath::parse(&request.path).is_some_and(|route| route.is_about_events())
}

impl Setting {
    pub const SIMPLEST: Self = Self { candidates: 0, is_old_server: false, latency: 1 };
}

impl Plan {
    /// Churn and random faults for `trouble`.
    pub fn storm(seed: u64, trouble: Duration, may_elect: bool, has_lulls: bool) -> Self {
        let mut random = Rng::with_seed(!seed);
        let setting = Setting {
            candidates: if may_elect { usize::from(random.u8(..3)) } else { 0 },
            is_old_server: random.bool(),
            latency: [2, 30, 400][usize::from(random.u8(..3))],
        };
        let (mut mix, mut cues, mut dice) = (Mix::new(random.fork()), Vec::new(), Dice::roll(&mut random));
        for gust in 0..GUSTS {
            cues.extend((has_lulls && gust > 0).then_some(Cue::Lull));
            let mut time = Duration::ZERO;
            while time < trouble / GUSTS {
                // Changes come in bursts, since most faults need two things to happen close together.
                let pause = mix.time(if random.bool() { 50 } else { 4000 });
                let upset = (random.u8(..4) == 0).then(|| mix.upset()).flatten();
                (time, dice) = (time + pause, dice.next(&mut random));
                cues.push(Cue::Pause(pause));
                cues.extend(upset.map(|upset| Cue::Upset(upset, usize::from(random.u8(..)))));
                cues.push(Cue::Churn(dice));
            }
        }
        Self { seed, setting, cues, strikes: Strikes::Random(mix) }
    }
}
