//! What a run does with each request: it decides its fate on the way, and checks it once it has landed.

use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::Instant;

use super::{Run, RunState, Weather};
use crate::{
    client::{ApiPath, Request},
    server::Fault,
    testing::simulation::{
        Scenario,
        evidence::Actor,
        plan::{Strikes, is_about_events, subject_of},
        process::Process,
        trouble::Mishap,
    },
};

/// A run that makes this many requests after one change is in a loop. An ordinary one makes a few hundred in all.
const MOST_REQUESTS: u32 = 100_000;
/// The server keeps each version of an object, so a loop of writes must be ended sooner than that.
const MOST_WRITES_TO_ONE_OBJECT: u64 = 10_000;
/// In a large cluster, one change may call for more creates than that.
const MOST_CREATES_FOR_EACH_OBJECT: u64 = 100;

impl<S: Scenario> Run<S> {
    /// What will happen to a request, and how long it and its reply are on the wire.
    pub fn fate(&self, process: &Process, request: &Request) -> (Option<Mishap>, [Duration; 2]) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        // Renewals go on for as long as the run does.
        state.requests += u32::from(!request.unrecorded);
        if state.requests == MOST_REQUESTS {
            self.fail(format_args!("a hot loop: {MOST_REQUESTS} requests, the last being {request:?}"));
        }
        if is_work(request) && request.goes_to_a_cluster() {
            let is_to_a_collection = || ApiPath::parse(&request.path).is_some_and(|path| path.name.is_none());
            let (what, most) = if request.method == Method::POST && is_to_a_collection() {
                let for_all = MOST_CREATES_FOR_EACH_OBJECT * state.given_objects;
                ("creates in one collection", for_all.max(MOST_WRITES_TO_ONE_OBJECT))
            } else {
                ("writes to one object", MOST_WRITES_TO_ONE_OBJECT)
            };
            let writes = state.writes_by_path.entry(request.bare_path().to_owned()).or_default();
            *writes += 1;
            if *writes == most {
                self.fail(format_args!("a hot loop: {writes} {what}, the last being {request:?}"));
            }
        }
        let unreachable = now < *process.cut_off_until.lock() || (request.is_watch() && now < state.gap_until);
        let mishap = match state.weather {
            _ if unreachable && request.goes_to_a_cluster() => Some(Mishap::Fault(Fault::RefuseConnection)),
            Weather::Trouble => state.strike(request),
            _ => None,
        };
        let wire = match state.weather {
            // A cache that is held back can make a sound controller repeat itself. A QPS limit would slow that down too.
            _ if state.requests > MOST_REQUESTS / 20 && now < state.troubled_until && !request.unrecorded => {
                [Duration::from_millis(200), Duration::ZERO]
            }
            Weather::Trouble => [(); 2].map(|()| Duration::from_millis(state.random.u64(1..=self.setting.latency))),
            // Renewals are most of a calm run, so they are spared the timer.
            _ if request.unrecorded => [Duration::ZERO; 2],
            // Even a loop of requests must let the clock move.
            _ => [Duration::from_millis(1), Duration::ZERO],
        };
        (mishap, wire)
    }

    /// A back end may carry a write out, and answer only after its caller has given up.
    pub fn reaches_a_back_end(&self, request: &Request) {
        if is_work(request) {
            self.state.lock().last_write = Some((Instant::now(), request.clone()));
        }
    }

    /// Checks a request that has reached the cluster. `shard` is that of the sync which made it.
    pub fn landed(&self, process: &Process, shard: Option<u8>, request: &Request, status: Option<StatusCode>) {
        let (code, body) = (status.map_or(0, |status| status.as_u16()), String::from_utf8_lossy(&request.body));
        let is_to_a_cluster = request.goes_to_a_cluster();
        self.note(format_args!("{process} {request:?} {body} -> {code}"));
        if status == Some(StatusCode::NOT_IMPLEMENTED) && is_to_a_cluster {
            self.fail(format_args!("MemoryServer does not model {request:?} {body}"));
        }
        if !is_work(request) {
            return;
        }
        self.note_changes(Actor::Process(process));
        if let Some(evidence) = self.evidence_for_the_story().filter(|_| !is_to_a_cluster || code >= 400) {
            let line = format_args!("{process} gets {code} for {}", subject_of(request));
            evidence.lock().tell_of_write(self.started.elapsed(), line);
        }
        self.state.lock().last_write = Some((Instant::now(), request.clone()));
        if self.setting.candidates > 0 {
            let holder = self.holder(shard);
            if holder != process.name {
                let hint = "an unelected controller needs `Simulation::unelected`";
                self.fail(format_args!(
                    "an unfenced write: {process} sent {request:?} while {holder} held the lease ({hint})"
                ));
            }
        }
        self.check_invariant();
    }
}

impl RunState {
    fn strike(&mut self, request: &Request) -> Option<Mishap> {
        let subject = subject_of(request);
        let made = self.made.entry(subject.clone()).or_default();
        let spot = (subject, std::mem::replace(made, *made + 1));
        if is_work(request) {
            self.finding.writes.push((self.changes, spot.clone()));
        }
        let mishap = match &mut self.strikes {
            Strikes::Random(mix) => mix.mishap(request),
            Strikes::Listed(list) => list.get(&spot).copied(),
        };
        self.finding.struck.extend(mishap.map(|mishap| (spot, mishap)));
        mishap
    }
}

/// Events report on a controller's work, and are no part of it. Nor is the election, or a dry run.
fn is_work(request: &Request) -> bool {
    request.is_write() && !request.unrecorded && !is_about_events(request) && request.query("dryRun").is_none()
}
