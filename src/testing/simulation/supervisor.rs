//! Starts the processes of a run, and starts each one again when it ends, as a kubelet would.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    Scenario,
    evidence::Evidence,
    link::Link,
    plan::Plan,
    process::{LEASE, Process},
    run::{Finding, MakeScenario, Run, Settings, Violation},
};
use crate::{
    Env,
    client::Client,
    drive::{SpinLimit, minding_spins},
    manager::{AlwaysLeads, LeaderElection, Manager},
};

/// One whole run. Needs a runtime of its own, with paused time.
pub async fn run<S: Scenario>(
    settings: &Settings,
    plan: &Plan,
    make: &MakeScenario<S>,
    evidence: Option<Arc<Mutex<Evidence>>>,
) -> Finding {
    let run = match Run::new(settings.clone(), plan, make, evidence) {
        Ok(run) => Arc::new(run),
        Err(message) => {
            let failure = Some(Violation { check: "setting up".into(), message });
            return Finding { failure, struck: [].into(), writes: Vec::new(), watches: 0 };
        }
    };
    let replicas = ('a'..).take(plan.setting.candidates.max(1));
    let supervisors: Vec<_> = replicas.map(|name| tokio::spawn(supervise(run.clone(), name))).collect();
    // The processes are there before anything happens to them.
    tokio::task::yield_now().await;
    run.play(&plan.cues).await;
    for supervisor in supervisors {
        if let Err(error) = supervisor.await {
            run.fail(format_args!("the manager itself failed: {error}"));
        }
    }
    run.finding()
}

/// Keeps one replica running until the run is over.
async fn supervise<S: Scenario>(run: Arc<Run<S>>, replica: char) {
    for start in 1.. {
        let process = Arc::new(Process::new(format!("{replica}{start}")));
        let Some(seed) = run.started(replica, &process) else { return };
        let link = Link { run: run.clone(), process: process.clone() };
        let mut env = Env::simulated(run.world.now(), seed);
        env.probes = process.probes.clone();
        let client = Client::from_transport(link).with_env(env).with_default_namespace(&run.settings.namespace);
        let manager = Manager::new(failing_on_spins(&run, run.record(&process, client)));
        let Some(mut manager) = run.ask("starting", |scenario| Ok(scenario.manager(manager))) else { return };
        // The run's own election takes the place of any that the scenario has set.
        manager.leadership = Box::new(AlwaysLeads);
        if run.setting.candidates > 0 {
            let election = LeaderElection::new(LEASE.0, LEASE.1).identity(&process.name);
            manager = match run.settings.shards {
                Some(shards) => manager.sharded_election(election, shards),
                None => manager.leader_election(election),
            };
        }
        _ = process.turns.set(manager.turns.clone());
        let outcome = tokio::select! {
            biased;
            () = process.crashed() => None,
            outcome = process.freezer.clone().govern(manager.run(process.ending())) => Some(outcome),
        };
        process.terminate();
        let Some(pause) = run.ended(&process, outcome) else { return };
        sleep(pause).await;
    }
}

fn failing_on_spins<S: Scenario>(run: &Arc<Run<S>>, client: Client) -> Client {
    let (run, mut env) = (Arc::downgrade(run), client.env().clone());
    env.tracer = minding_spins(env.tracer, SpinLimit::AT_ONE_INSTANT, move |cause| {
        run.upgrade().iter().for_each(|run| run.fail(&cause));
    });
    client.with_env(env)
}
