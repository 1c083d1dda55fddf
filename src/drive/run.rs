//! One drive: a step, a wait until the controllers are at rest, the checks, and the next step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    others::Others,
    script::{Deed, Invariant, NOTABLE_GAP, Prepare, Script},
    spins::{SpinLimit, minding_spins},
    story::Story,
    syncs::Syncs,
};
use crate::{
    Env, ObjectKey,
    client::{ApiPath, Client, Resource},
    election::ELECTION_TASK,
    manager::Manager,
    runtime::{clock::instant_after, signal::Signal},
    server::{Alteration, Fault, Faulty, LoggedRequest, MemoryServer},
    shards::SHARDS_CHECK,
    telemetry::{probe::Probes, trace::Tracer},
};

/// Even a loop of requests must let the clock move.
const LATENCY: Duration = Duration::from_millis(1);
/// A change gets the controllers on, unless they have changed that object in this many pauses of the step already.
const MOST_ROUNDS: u32 = 10;
/// For how many pauses a step waits for controllers that do not get on.
const MOST_PAUSES: u32 = 60;
/// Controllers that make this many changes for each object never rest.
const MOST_CHANGES: u64 = 100;
/// Nor do those that change one object this often between two looks.
const HOT_LOOP: u32 = 10_000;
const LOOK_FOR_HOT_LOOPS: Duration = Duration::from_secs(60);

struct Driver<'a> {
    script: &'a Script,
    server: &'a MemoryServer,
    invariants: &'a [Invariant],
    pause: Duration,
    story: Story,
    syncs: Arc<Syncs>,
    probes: Probes,
    /// The story has the changes up to this one, and this many requests.
    told: (u64, usize),
    /// What the controllers list or watch, by cluster, apiVersion and plural.
    listed: BTreeMap<(Option<&'static str>, [String; 2]), ApiPath>,
    waited: Vec<Duration>,
}

/// How a drive has ended.
pub(super) struct Played {
    pub server: MemoryServer,
    pub story: String,
    /// Why it ended early.
    pub failure: Option<String>,
    /// For each step, how long it had to wait for the controllers to make or delete an object of its name.
    pub waited: Vec<Duration>,
}

pub(super) async fn run(
    script: &Arc<Script>,
    prepare: &[Prepare],
    invariants: &[Invariant],
    pause: Duration,
    build: impl FnOnce(Client) -> Manager,
) -> Played {
    let server = MemoryServer::new();
    let (mut others, refusals) = Others::set_up(script, prepare, &server);
    let mut env = Env::simulated(server.now(), 0);
    let mut driver = Driver {
        script,
        server: &server,
        invariants,
        pause,
        story: Story::default(),
        syncs: Arc::default(),
        probes: env.probes.clone(),
        told: (0, 0),
        listed: BTreeMap::new(),
        waited: Vec::new(),
    };
    driver.skip_what_others_did();
    driver.story.start(script.clusters.values().map(|opening| opening.start.len()).sum(), &refusals.reasons);

    if refusals.has_one_written_by_hand {
        let story = driver.story.text;
        let failure = Some("an object that was written by hand cannot be created".into());
        return Played { server, story, failure, waited: Vec::new() };
    }

    let wire = Faulty::new(server.clone());
    wire.inject(|_| Some(Fault::Delay(LATENCY)));
    let spin = Arc::new(Signal::default());
    let found = spin.clone();
    // One key, such as that of a summary, may be queued by the changes to all objects.
    let syncs = SpinLimit::AT_ONE_INSTANT.syncs + 2 * server.object_count();
    let limit = SpinLimit { syncs, period: LOOK_FOR_HOT_LOOPS };
    env.tracer = minding_spins(Tracer::to(driver.syncs.clone()), limit, move |cause| found.set(Some(cause)));
    let client = Client::from_transport(wire).with_env(env);
    let manager = build(client.with_default_namespace(script.namespace()));

    let mut verdict = Ok(());
    let play = async {
        verdict = tokio::select! {
            biased;
            cause = spin.wait_for(Clone::clone) => Err(driver.loop_of_changes().unwrap_or(cause)),
            verdict = driver.play(&mut others) => verdict,
        };
        verdict = verdict.clone().and_then(|()| driver.check_the_election());
        let is_busy = verdict.is_ok() && driver.probes.is_any_busy();
        driver.story.end(driver.probes.all().iter().filter_map(|probe| probe.readiness()), is_busy);
        if verdict.is_ok() && driver.syncs.is_standby() {
            driver.story.standby();
        }
        let with_steps = BTreeSet::from_iter(script.steps.iter().map(|(cluster, _)| cluster.as_str()));
        let unused = with_steps.into_iter().filter(|name| !name.is_empty() && !server.was_asked_for(name));
        unused.for_each(|name| driver.story.unused(name));
        let requests = server.requests();
        for (cluster, resource) in others.guessed().filter(|_| verdict.is_ok()) {
            let mut routes =
                requests.iter().filter(|it| it.backend.unwrap_or_default() == cluster).filter_map(LoggedRequest::route);
            if !routes.any(|route| route.api_version == resource.api_version() && route.plural == resource.plural()) {
                driver.story.unasked(resource);
            }
        }
    };
    let stopped = manager.run(play).await;
    _ = driver.tell_the_answer();
    server.keep_the_time();
    let failure = stopped.map_err(|failure| format!("the manager stopped: {failure}")).and(verdict).err();
    let (story, waited) = (driver.story.text, driver.waited);
    Played { server, story, failure, waited }
}

impl Driver<'_> {
    async fn play(&mut self, others: &mut Others) -> Result<(), String> {
        let script = self.script;
        self.come_to_rest().await?;
        self.wait_while(|| self.syncs.is_standby()).await?;
        for (number, (cluster, step)) in script.steps.iter().enumerate() {
            // A captured one may no longer fit what today's controllers do.
            let is_by_hand = number >= script.captured_steps;
            let began = Instant::now();
            let is_early = || began.elapsed() <= NOTABLE_GAP;
            self.wait_while(|| !is_by_hand && is_early() && others.comes_too_soon(number)).await?;
            // They may take their finalizer off after a while, and the files may not say how long that was.
            self.wait_while(|| !is_by_hand && others.must_wait(number)).await?;
            self.waited.push(began.elapsed());
            self.check_the_answer()?;

            self.story.step(cluster, step);
            if let Err(why) = others.take_step(number, is_by_hand) {
                self.story.refused(&why);
                if is_by_hand {
                    return Err("a step that was written by hand cannot be done".into());
                }
            }
            self.skip_what_others_did();
            if let Deed::Wait(time) = step {
                // The pauses before and after it are part of a recorded gap.
                let pauses = if is_by_hand { Duration::ZERO } else { self.pause.saturating_mul(2) };
                self.wait(time.saturating_sub(pauses)).await?;
            }
            self.come_to_rest().await?;
            if is_by_hand && step.object().is_some_and(|object| object["kind"] == "Lease") {
                self.wait_while(|| self.syncs.is_standby()).await?;
            }
        }
        self.check_the_answer()
    }

    /// For a limited time. If it had to wait at all, it then lets the controllers come to rest again.
    async fn wait_while(&self, mut holds: impl FnMut() -> bool) -> Result<(), String> {
        if !holds() {
            return Ok(());
        }
        for _ in (0..MOST_PAUSES).take_while(|_| holds()) {
            sleep(self.pause).await;
        }
        self.come_to_rest().await
    }

    /// The controllers may go on changing things meanwhile, but not in a hot loop, whose writes would fill the memory.
    async fn wait(&self, time: Duration) -> Result<(), String> {
        let end = instant_after(time);
        while Instant::now() < end {
            let (serial, most_changes) = (self.server.serial(), self.most_changes());
            sleep_until(end.min(Instant::now() + LOOK_FOR_HOT_LOOPS)).await;
            let mut counts = BTreeMap::<_, u32>::new();
            for change in self.server.alterations_after(serial) {
                let count = counts.entry(place_of(&change)).or_default();
                *count += 1;
                if *count > HOT_LOOP || change.serial - serial > most_changes {
                    return Err(restless(&change));
                }
            }
        }
        Ok(())
    }

    /// If the key that spins is brought back by its own changes, that says more.
    fn loop_of_changes(&self) -> Option<String> {
        let changes = self.server.alterations_after(self.told.0);
        let last = changes.last()?;
        let repeats = changes.iter().filter(|change| place_of(change) == place_of(last)).count();
        (repeats > HOT_LOOP as usize / 2).then(|| restless(last))
    }

    fn most_changes(&self) -> u64 {
        MOST_CHANGES * self.server.object_count().max(100)
    }

    async fn come_to_rest(&self) -> Result<(), String> {
        let (first_serial, most_changes) = (self.server.serial(), self.most_changes());
        // In how many pauses each object has changed.
        let mut rounds = BTreeMap::<_, u32>::new();
        // The pauses since they last got on, and the latest change in those.
        let (mut pauses, mut repeated) = (0, None);
        while pauses < MOST_PAUSES {
            let (serial, keys_before) = (self.server.serial(), self.syncs.count_keys());
            sleep(self.pause).await;
            let mut changes = self.server.alterations_after(serial);
            changes.retain(|change| !change.is_of_an_event_or_lease());
            match changes.last() {
                Some(last) if last.serial - first_serial > most_changes => return Err(restless(last)),
                None if !self.probes.is_any_busy() => break,
                _ => {}
            }
            // They may be working off a long queue with reads, or with calls to a back end.
            let mut gets_on = (keys_before + 1..=most_changes).contains(&self.syncs.count_keys());
            for place in BTreeSet::from_iter(changes.iter().map(place_of)) {
                let round = rounds.entry(place).or_default();
                *round += 1;
                gets_on |= *round <= MOST_ROUNDS;
            }
            (pauses, repeated) = if gets_on { (0, None) } else { (pauses + 1, changes.pop().or(repeated)) };
        }
        // Without such a change, it is a slow sync and no loop.
        repeated.filter(|_| pauses == MOST_PAUSES).map_or(Ok(()), |last| Err(restless(&last)))
    }

    fn check_the_answer(&mut self) -> Result<(), String> {
        self.tell_the_answer()?;
        self.invariants
            .iter()
            .try_for_each(|holds| holds(self.server))
            .map_err(|why| format!("an invariant is broken: {why}"))
    }

    fn skip_what_others_did(&mut self) {
        self.story.meet(&self.server.alterations_after(self.told.0));
        self.told.0 = self.server.serial();
    }

    /// Fails if the controllers asked for something that this server cannot give.
    fn tell_the_answer(&mut self) -> Result<(), String> {
        let requests = self.server.requests_from(self.told.1);
        self.story.answer(&self.server.alterations_after(self.told.0), &requests);
        for ((queue, key), error) in self.syncs.take_failing() {
            self.story.failing(&queue, &key, &error);
        }
        self.told = (self.server.serial(), self.told.1 + requests.len());
        for request in &requests {
            match (request.status, request.route()) {
                (Some(501), Some(_)) => return Err(format!("the in-memory server does not model {request}")),
                (Some(400), Some(ApiPath { name: None, .. })) if request.method == "GET" => {
                    return Err(format!("the in-memory server cannot select as in {request}"));
                }
                (Some(404), Some(route)) if self.was_lacking(request.backend, &route) => {}
                // Unless its definition has been deleted.
                (Some(404), Some(ApiPath { name: None, plural, api_version, .. }))
                    if request.method == "GET"
                        && !self.listed.contains_key(&(request.backend, [api_version.clone(), plural.clone()])) =>
                {
                    return Err(format!(
                        "{plural} in {api_version} are not served; put their definition into a file, \
                        or one of them if their plural follows from their kind"
                    ));
                }
                (_, Some(route @ ApiPath { name: None, .. })) if request.method == "GET" => {
                    self.listed.insert((request.backend, [route.api_version.clone(), route.plural.clone()]), route);
                }
                _ => {}
            }
        }
        self.check_versions()
    }

    fn was_lacking(&self, cluster: Option<&str>, route: &ApiPath) -> bool {
        let opening = self.script.clusters.get(cluster.unwrap_or_default());
        opening.is_some_and(|opening| opening.lacking.contains(&[route.api_version.clone(), route.plural.clone()]))
            || self.server_of(cluster).was_told_to_unserve(route)
    }

    fn server_of(&self, cluster: Option<&str>) -> MemoryServer {
        cluster.map_or_else(|| self.server.clone(), |name| self.server.cluster(name))
    }

    /// A manager that cannot take its Lease runs no sync, and every step would pass for one that needed none.
    fn check_the_election(&self) -> Result<(), String> {
        let checks = self.probes.all().into_iter().filter_map(|probe| probe.readiness());
        let mut elections = checks.filter(|check| check.name == ELECTION_TASK || check.name == SHARDS_CHECK);
        elections.try_for_each(|check| check.verdict.map_err(|cause| format!("the {ELECTION_TASK} fails: {cause}")))
    }

    /// The real server would convert them. This one would show the controllers nothing.
    fn check_versions(&self) -> Result<(), String> {
        for ((cluster, [api_version, plural]), route) in &self.listed {
            let server = self.server_of(*cluster);
            let is_unlisted =
                |version: &String| !self.listed.contains_key(&(*cluster, [version.clone(), plural.clone()]));
            if let Some(other) = server.versions_with_objects(route).into_iter().find(is_unlisted) {
                return Err(format!(
                    "the controllers list {plural} in {api_version}, but the files have them in {other}"
                ));
            }
        }
        Ok(())
    }
}

fn place_of(change: &Alteration) -> (String, Resource, ObjectKey) {
    (change.cluster.clone(), change.resource.clone(), change.key.clone())
}

fn restless(last: &Alteration) -> String {
    format!("the controllers never come to rest; they keep changing {} {}", last.resource.kind(), last.key)
}
