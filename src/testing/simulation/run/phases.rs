//! The course of a run: the cues of its plan, then calm, then the checks that it converges and survives a restart.

use std::time::Duration;

use tokio::{
    runtime::Handle,
    time::{Instant, sleep, sleep_until},
};

use super::{Run, Weather};
use crate::testing::simulation::{Scenario, plan::Cue};

/// Enough to stop, start again and take the lease.
const RESTART_TIME: Duration = Duration::from_secs(25);
const SECOND: Duration = Duration::from_secs(1);
/// For how many pauses a [`Cue::Rest`] waits for controllers that keep working.
const LONGEST_REST: u32 = 60;
/// For how long the controllers must write nothing in a lull.
const LULL_QUIET: Duration = Duration::from_secs(5);

impl<S: Scenario> Run<S> {
    /// Goes through the trouble and the calm, or up to the first check that fails. Then tells the processes to end.
    pub async fn play(&self, cues: &[Cue]) {
        let all_of_it = async {
            for cue in cues {
                self.follow(cue).await;
            }
            self.let_the_trouble_pass().await;
            self.let_it_change("calming", |scenario| scenario.calm(&self.world));
            self.converge(self.settings.quiet).await;
            if self.settings.restart_at_rest {
                self.restart().await;
            }
        };
        tokio::select! {
            biased;
            () = self.verdict.wait_until(Option::is_some) => {}
            () = all_of_it => {}
        }
        self.end();
    }

    async fn follow(&self, cue: &Cue) {
        match *cue {
            Cue::Pause(time) => sleep(time).await,
            Cue::Churn(dice) => self.churn(dice),
            Cue::Upset(upset, number) => self.upset(upset, number),
            Cue::Rest => {
                for _ in 0..LONGEST_REST {
                    let since = Instant::now();
                    sleep_until(since.max(self.troubled_until_now()) + self.settings.pause).await;
                    let (leader, state) = (self.holder(None), self.state.lock());
                    // The queue of a standby is never worked off.
                    let all_act = self.setting.candidates == 0 || self.settings.shards.is_some();
                    let mut acting = state.processes.values().filter(|it| all_act || leader == it.name);
                    let is_busy = acting.any(|process| process.probes.is_any_busy());
                    // A process that has crashed meanwhile is still to start again.
                    let is_over = state.troubled_until + self.settings.pause <= Instant::now();
                    if is_over && !is_busy && state.last_write.as_ref().is_none_or(|(at, _)| *at < since) {
                        break;
                    }
                }
            }
            Cue::Lull => {
                self.let_the_trouble_pass().await;
                self.converge(LULL_QUIET.min(self.settings.quiet)).await;
                self.state.lock().weather = Weather::Trouble;
            }
        }
    }

    fn troubled_until_now(&self) -> Instant {
        self.state.lock().troubled_until
    }

    async fn let_the_trouble_pass(&self) {
        self.state.lock().weather = Weather::Easing;
        // Read again after each wait: a request that is still on the wire may yet meet its mishap.
        while self.troubled_until_now() > Instant::now() {
            sleep_until(self.troubled_until_now()).await;
        }
        let mut state = self.state.lock();
        (state.weather, state.stale_version) = (Weather::Calm, None);
        self.note("the faults have stopped");
    }

    /// Waits until the cluster has converged, and the controllers have then written nothing for `quiet`.
    async fn converge(&self, quiet: Duration) {
        let settle = self.settings.settle;
        let may_write = settle + self.settings.waits.iter().sum::<Duration>();
        let (calm, mut converged_since) = (Instant::now(), None);
        let (mut deadline, mut broken_again) = (calm + settle, None);
        loop {
            let (now, last_write) = (Instant::now(), self.state.lock().last_write.clone());
            if let Some((_, write)) = last_write.as_ref().filter(|(at, _)| *at > calm + may_write) {
                return self.fail(format_args!("still writing {may_write:?} after the faults stopped: {write:?}"));
            }
            let Some(outcome) = self.ask("converging", |scenario| Ok(scenario.converged(&self.world))) else { return };
            // A timer may have run out since the last look. Its work gets time too, as far as the waits allow.
            if outcome.is_err() && converged_since.is_some() {
                deadline = (now + settle).min(calm + may_write);
                broken_again = Some((now - calm).as_secs());
            }
            let next_look = match outcome {
                Err(why) if now >= deadline => {
                    let hint = self.refused_informer().unwrap_or_default();
                    let late = broken_again.map(|after| format!("; it had converged, but no longer after {after}s"));
                    let late = late.unwrap_or_default();
                    return self
                        .fail(format_args!("not converged {settle:?} after the faults stopped: {why}{hint}{late}"));
                }
                Err(_) => {
                    converged_since = None;
                    (now + 5 * SECOND).min(deadline)
                }
                Ok(()) => {
                    let since = *converged_since.get_or_insert(now);
                    last_write.map_or(since, |(at, _)| at.max(since)) + quiet
                }
            };
            if next_look <= now {
                return self.note("converged and quiet");
            }
            sleep_until(next_look).await;
        }
    }

    /// Its controller may never have started, and the story shows no reads.
    fn refused_informer(&self) -> Option<String> {
        let probes = Vec::from_iter(self.state.lock().processes.values().flat_map(|process| process.probes.all()));
        let mut informers =
            probes.iter().filter_map(|probe| probe.readiness()).filter(|check| check.name.starts_with("informer "));
        informers.find_map(|check| Some(format!("; the {} says: {}", check.name, check.verdict.err()?)))
    }

    async fn restart(&self) {
        let old = self.held().await;
        {
            let mut state = self.state.lock();
            state.last_write = None;
            state.processes.values().for_each(|process| process.terminate());
        }
        sleep(RESTART_TIME).await;
        self.follow(&Cue::Rest).await;
        let new = self.held().await;
        let write = self.state.lock().last_write.take();
        if let Some((_, write)) = write {
            self.fail(format_args!("a restart at rest led to a write: {write:?}"));
        } else if old.0 > new.0 || old.1 > new.1 {
            self.fail(format_args!("a leak: there were {old:?} tasks and watches, and after a restart {new:?}"));
        }
    }

    /// How many tasks and watches there are. A sync has a task only while it runs, so this is the least of some looks.
    async fn held(&self) -> (usize, usize) {
        let mut least = (usize::MAX, usize::MAX);
        for _ in 0..4 {
            let in_turns: usize = self.state.lock().processes.values().map(|process| process.task_count()).sum();
            let tasks = in_turns + Handle::current().metrics().num_alive_tasks();
            least = least.min((tasks, self.world.open_watches().len()));
            sleep(Duration::from_millis(700)).await;
        }
        least
    }

    fn end(&self) {
        let mut state = self.state.lock();
        state.weather = Weather::Over;
        state.processes.values().for_each(|process| process.terminate());
    }
}
