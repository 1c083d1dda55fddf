//! One replica among several: it joins the group, takes a seat, and contends for the shards that are dealt to it.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use tokio::{task::yield_now, time::sleep};

use super::{
    group::GroupLease, health::ShardHealth, holdings::Holdings, names::LeaseNames, patience::Patience, survey::Survey,
};
use crate::{
    ObjectKey,
    assembly::Candidate,
    client::{Error, Fence},
    election::{ELECTION_TASK, ElectionObserver, LeaseLock, Role},
    instruments::ElectionHealth,
    runtime::{
        signal::Signal,
        tasks::{Tasks, unless_cancelled},
        turns::own_turn,
    },
    telemetry::trace::{Hold, Stage},
};

/// Stands for a Lease's name in the outcome of listing them all.
const SURVEY: &str = "";

pub struct Member {
    candidate: Candidate,
    holdings: Arc<Holdings>,
    survey: Arc<Signal<Survey>>,
    health: Arc<ShardHealth>,
    /// For each shard, the fence that those of its tenures succeed. A write of one may still land during the next.
    fences: Vec<Fence>,
    /// `None` if every controller is sharded or unelected.
    leader: Option<Leader>,
}

/// What the controllers that are not sharded act under.
struct Leader {
    role: Arc<Signal<Role>>,
    fence: Fence,
    health: Arc<ElectionHealth>,
}

impl Member {
    pub fn new(candidate: Candidate, holdings: Arc<Holdings>) -> Self {
        let survey = Arc::new(Signal::new(Survey::new(&candidate, holdings.count)));
        let health = Arc::new(ShardHealth::new(candidate.config.lease.name(), holdings.clone(), survey.clone()));
        candidate.env().probes.add(&health);
        let fences = (0..holdings.count.get()).map(|_| Fence::default()).collect();
        Self { candidate, holdings, survey, health, fences, leader: None }
    }

    /// Also contends to be the one leader, who has this `role` and writes behind this `fence`.
    pub fn also_for_leader(self, role: Arc<Signal<Role>>, fence: Fence) -> Self {
        let env = self.candidate.env();
        let health = Arc::new(ElectionHealth::new(&self.names().leader(), env.metrics(), env.tracer.clone()));
        env.probes.add(&health);
        Self { leader: Some(Leader { role, fence, health }), ..self }
    }

    /// Runs until `tasks` stop. It outlives the loss of any shard, and fails only if it is deposed as the leader.
    pub fn start(self, tasks: &Tasks) {
        tasks.spawn_graceful(ELECTION_TASK, own_turn(Arc::new(self).run(tasks.clone())).err_into());
    }

    async fn run(self: Arc<Self>, tasks: Tasks) -> Result<(), String> {
        self.candidate.env().tracer.step(Stage::Sharded, "", &self.candidate.config.lease, self.holdings.count);
        if let Some(Leader { role, health, .. }) = &self.leader {
            role.set(Role::Standby);
            health.standing_by();
            health.attempt_answered();
        }
        if unless_cancelled(tasks.stopping(), self.wait_for_the_rights()).await.is_none() {
            return Ok(());
        }
        let mut group = GroupLease::new(&self.candidate, self.holdings.count, &self.health);
        loop {
            let (term, fence) = (tasks.child(), Fence::default());
            let be_in_the_group = async {
                let deadline = group.join().await;
                fence.open_until(deadline);
                self.start_term(&term, &fence);
                group.stay(&fence, deadline).await
            };
            let Some(why_lost) = unless_cancelled(tasks.stopping(), be_in_the_group).await else { return Ok(()) };

            // The Leases are left to run out, which gives writes that are on their way the time to land.
            fence.close();
            term.abort().await;
            for shard in 0..self.holdings.count.get() {
                self.holdings.set(shard, Hold::Gone);
                // In a recording, each change has a turn of its own.
                yield_now().await;
            }
            if self.leader.as_ref().is_some_and(|leader| matches!(leader.role.get(), Role::Leader { .. })) {
                return Err(why_lost);
            }
            // Until the next term, nothing would take back the last errors of the survey and of the leader's elector.
            self.health.note_outcome(SURVEY, None);
            self.leader.iter().for_each(|leader| leader.health.attempt_answered());
            tracing::warn!(because = why_lost, "gave up all shards");
        }
    }

    /// Without them it could do no work. If it were ready, a rolling update would end the replicas that can, and if it
    /// took the group's Lease, it would lock them out.
    async fn wait_for_the_rights(&self) {
        while let Err(error) = self.read_the_leases().await {
            self.health.note_outcome(SURVEY, Some(&error));
            sleep(self.candidate.config.retry_period).await;
        }
        self.health.note_outcome(SURVEY, None);
    }

    /// A role that was written for fewer shards lacks the last ones.
    async fn read_the_leases(&self) -> Result<(), Error> {
        let Survey { seats, shards, .. } = self.survey.get().next().await?;
        let leader = self.leader.as_ref().map(|_| self.candidate.lock(self.names().leader()));
        for lock in [seats.last(), shards.last(), leader.as_ref()].into_iter().flatten() {
            match lock.api.get(&lock.key).await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Starts all that this member does while it is in the group. `group` is open for as long as that is sure.
    fn start_term(self: &Arc<Self>, term: &Tasks, group: &Fence) {
        term.spawn(ELECTION_TASK, own_turn(self.clone().keep_surveying()).map(Ok));
        term.spawn(ELECTION_TASK, own_turn(self.clone().clear_dead_seats()).map(Ok));
        term.spawn_graceful(ELECTION_TASK, own_turn(self.clone().keep_a_seat(term.clone())).map(Ok));
        for shard in 0..self.holdings.count.get() {
            let tend = self.clone().tend_shard(shard, group.clone(), term.clone());
            term.spawn_graceful(ELECTION_TASK, own_turn(tend).map(Ok));
        }
        if let Some(Leader { role, fence, health }) = &self.leader {
            fence.put_within(group);
            let lock = self.candidate.lock(self.names().leader());
            let elector = self.candidate.elector(lock, role.clone(), fence.clone(), health.clone());
            term.spawn_graceful(ELECTION_TASK, own_turn(elector.run(term.stopping().clone())).err_into());
        }
    }

    async fn keep_surveying(self: Arc<Self>) {
        loop {
            let outcome = self.survey.get().next().await;
            self.health.note_outcome(SURVEY, outcome.as_ref().err());
            outcome.into_iter().for_each(|survey| self.survey.set(survey));
            sleep(self.candidate.config.retry_period / 2).await;
        }
    }

    /// A replica that starts later would count a dead one as a member for a whole lease duration, and leave it its share.
    async fn clear_dead_seats(self: Arc<Self>) {
        loop {
            sleep(self.candidate.config.lease_duration).await;
            for seat in self.in_a_later_survey(|survey| Some(survey.seats.clone())).await {
                if let Err(error) = seat.vacate_if_expired().await {
                    tracing::debug!(%error, "cannot clear the seat of a replica that has gone");
                }
            }
        }
    }

    /// Waits for a survey that is yet to come, and in which `look` finds something.
    async fn in_a_later_survey<T>(&self, mut look: impl FnMut(&Survey) -> Option<T>) -> T {
        let round = self.survey.read(|survey| survey.round);
        self.survey.wait_for(|survey| if survey.round > round { look(survey) } else { None }).await
    }

    async fn keep_a_seat(self: Arc<Self>, term: Tasks) {
        let find_a_seat = async || {
            self.holdings.is_warm.wait_until(|&is_warm| is_warm).await;
            self.in_a_later_survey(|survey| self.choose_a_seat(survey)).await
        };
        while let Some((seat, lock)) = unless_cancelled(term.stopping(), find_a_seat()).await {
            let taken_by_another = self.in_a_later_survey(|it| (!self.may_claim(&it.seats[seat])).then_some(()));
            self.contend(lock, None, Fence::default(), &term, taken_by_another).await;
        }
    }

    /// Its own if it has one. Otherwise any that is free, by chance, since others may be choosing too.
    fn choose_a_seat(&self, survey: &Survey) -> Option<(usize, LeaseLock)> {
        let seats = Vec::from_iter(survey.seats.iter().enumerate().filter(|(_, seat)| self.may_claim(seat)));
        let own = seats.iter().find(|(_, seat)| seat.holder().is_some());
        let any = || seats.get(self.candidate.env().random.below(seats.len()));
        own.or_else(any).map(|&(number, lock)| (number, lock.clone()))
    }

    async fn tend_shard(self: Arc<Self>, shard: u8, group: Fence, term: Tasks) {
        let ours_to_take = |survey: &Survey| {
            let lock = &survey.shards[usize::from(shard)];
            (self.is_dealt(shard, survey) && self.may_claim(lock)).then(|| lock.clone())
        };
        while let Some(lock) = unless_cancelled(term.stopping(), self.in_a_later_survey(ours_to_take)).await {
            let fence = self.fences[usize::from(shard)].successor();
            fence.put_within(&group);
            self.contend(lock, Some(shard), fence, &term, self.ready_to_hand_over(shard)).await;
        }
    }

    /// Completes when `shard` is dealt to another, and no sync runs in it.
    async fn ready_to_hand_over(&self, shard: u8) {
        let (mut is_ours, mut patience) = (true, Patience::new());
        loop {
            if is_ours {
                patience = Patience::new();
            }
            let next_survey = self.in_a_later_survey(|survey| Some(self.is_dealt(shard, survey)));
            is_ours = match self.holdings.tenure(shard) {
                None if !is_ours => return,
                Some(tenure) if !is_ours && patience.will_wait_for(shard, tenure.age_of_oldest_sync()) => {
                    self.holdings.set(shard, Hold::Closing);
                    tokio::select! {
                        biased;
                        () = tenure.no_sync_runs() => return,
                        is_ours = next_survey => is_ours,
                    }
                }
                _ => {
                    self.holdings.set(shard, Hold::Held);
                    next_survey.await
                }
            };
        }
    }

    /// Runs an elector until it loses its Lease, or `term` stops, or `time_to_go` completes.
    async fn contend(
        &self,
        lock: LeaseLock,
        shard: Option<u8>,
        fence: Fence,
        term: &Tasks,
        time_to_go: impl Future<Output = ()>,
    ) {
        let (health, holdings, lease) = (self.health.clone(), self.holdings.clone(), lock.key.clone());
        let observer = Arc::new(Post { lease, shard, fence: fence.clone(), health, holdings });
        let stop = term.stopping().child_token();
        let elector = self.candidate.elector(lock, Arc::default(), fence, observer);
        let stop_in_time = time_to_go.then(|()| {
            stop.cancel();
            std::future::pending()
        });
        tokio::select! {
            biased;
            outcome = elector.run(stop.clone()) => outcome.unwrap_or_else(|why| tracing::warn!("{why}")),
            () = stop_in_time => {}
        }
    }

    fn is_dealt(&self, shard: u8, survey: &Survey) -> bool {
        survey.dealt[usize::from(shard)].as_ref() == Some(&self.candidate.config.identity)
    }

    fn may_claim(&self, lock: &LeaseLock) -> bool {
        lock.holder().is_none_or(|holder| holder == self.candidate.config.identity)
    }

    fn names(&self) -> LeaseNames<'_> {
        LeaseNames(&self.candidate.config.lease)
    }
}

/// The observer of the elector for a seat or a shard.
struct Post {
    lease: ObjectKey,
    shard: Option<u8>,
    fence: Fence,
    health: Arc<ShardHealth>,
    holdings: Arc<Holdings>,
}

impl ElectionObserver for Post {
    fn attempt_answered(&self) {
        self.health.note_outcome(self.lease.name(), None);
    }

    fn attempt_failed(&self, error: &Error) {
        self.health.note_outcome(self.lease.name(), Some(error));
    }

    fn started_leading(&self) {
        self.shard.into_iter().for_each(|shard| self.holdings.take(shard, self.fence.clone()));
    }

    fn stopped_leading(&self) {
        self.shard.into_iter().for_each(|shard| self.holdings.set(shard, Hold::Gone));
    }
}

/// A Lease that is no longer wanted is no longer a problem.
impl Drop for Post {
    fn drop(&mut self) {
        self.attempt_answered();
    }
}
