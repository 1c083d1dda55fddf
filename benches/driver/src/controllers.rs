//! Whole controllers, from a change to their write: one of each library, and several replicas of ours.

use std::{
    collections::{BTreeMap, HashMap},
    future::pending,
    time::{Duration, Instant},
};

use kubeloop::{
    Object, ObjectKey,
    client::ListOptions,
    informer::{InformerOptions, SharedInformer},
    k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap},
};
use tokio::{sync::mpsc, task::JoinSet, time::sleep};

use crate::{
    Options, Result,
    plane::{Plane, Planes},
    process::Process,
    results::{CHANGE_CPU, MEDIAN, PEAK, Results, SYNCS, TAIL},
    workload::{Workload, for_each, set_job},
};

const LOOP: [(&str, &str); 4] = [
    ("loop/client-go", "client-go controller"),
    ("loop/kube-rs", "kube-rs controller one-thread"),
    ("loop/kubeloop", "kubeloop controller one-thread"),
    ("loop/kubeloop-http1", "kubeloop controller http1 one-thread"),
];
const SHARDS: [(&str, usize); 3] = [("shards/1-replica", 1), ("shards/2-replicas", 2), ("shards/4-replicas", 4)];
const REPLICA: &str = "kubeloop controller sharded slow one-thread";
const SHARD_COUNT: usize = 16;

const OBJECTS: usize = 5000;
const CHANGES_PER_SECOND: f64 = 100.0;
const CHANGES: usize = 1000;
const SLOW_JOBS: usize = 600;

/// Hands out jobs, and watches them being done.
struct Foreman {
    plane: Plane,
    /// Each change, when it was seen, and whether the job is done after it.
    seen: mpsc::UnboundedReceiver<(ObjectKey, Instant, bool)>,
    last_job: usize,
    _watching: JoinSet<()>,
}

impl Foreman {
    async fn start(planes: &Planes) -> Result<Self> {
        let plane = planes.start(Workload::Jobs(OBJECTS)).await?;
        let informer =
            SharedInformer::new(plane.client.api::<ConfigMap>().namespace("default"), InformerOptions::default());
        let ((sender, seen), mut watching) = (mpsc::unbounded_channel(), JoinSet::new());
        let handler = informer.add_handler(move |event| {
            if let kubeloop::informer::Event::Updated { new, .. } = event {
                let is_done = new.data.as_ref().is_some_and(|data| data.get("done") == data.get("job"));
                _ = sender.send((new.key(), Instant::now(), is_done));
            }
        })?;
        watching.spawn(async move { _ = informer.run(pending()).await });
        handler.wait_for_sync().await;
        Ok(Self { plane, seen, last_job: 0, _watching: watching })
    }

    /// Gives jobs to `count` objects, and waits until all are done. Returns for each when it was seen, and seen done.
    async fn have_done(&mut self, count: usize, per_second: f64) -> Result<Vec<(Instant, Instant)>> {
        self.last_job += 1;
        let (client, job) = (self.plane.client.clone().with_qps(per_second, 1), self.last_job);
        for_each(count, async |number| set_job(&client, number * OBJECTS / count, job).await).await?;
        let (mut open, mut done) = (HashMap::new(), Vec::new());
        while done.len() < count {
            match self.seen.recv().await.ok_or("the watch on ConfigMaps ended")? {
                (key, at, false) => _ = open.insert(key, at),
                (key, at, true) => done.extend(open.remove(&key).map(|since| (since, at))),
            }
        }
        Ok(done)
    }

    async fn wait_for_even_shares(&self, replicas: usize) -> Result {
        loop {
            let mut shares = BTreeMap::<_, usize>::new();
            for lease in
                self.plane.client.api::<Lease>().namespace("default").list(&ListOptions::default()).await?.items
            {
                if lease.name().contains("-shard-") {
                    *shares.entry(lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default()).or_default() +=
                        1;
                }
            }
            if !shares.contains_key("") && shares.into_values().eq(vec![SHARD_COUNT / replicas; replicas]) {
                return Ok(());
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}

pub async fn event_to_write(options: &Options, planes: &Planes, results: &mut Results) -> Result {
    let rows = Vec::from_iter(LOOP.into_iter().filter(|(row, _)| options.wants(row)));
    if rows.is_empty() {
        return Ok(());
    }
    let mut foreman = Foreman::start(planes).await?;
    for (row, setup) in rows.repeat(options.runs) {
        let mut process = Process::contender(setup, Some(&foreman.plane.server.kubeconfig()))?;
        // When these are done, so is its start-up.
        process.run_until(foreman.have_done(CHANGES / 5, CHANGES_PER_SECOND)).await?;
        let before = process.cpu_seconds()?;
        let jobs = process.run_until(foreman.have_done(CHANGES, CHANGES_PER_SECOND)).await?;
        let cpu = (process.cpu_seconds()? - before) * 1e6 / CHANGES as f64;

        let mut latencies = Vec::from_iter(jobs.iter().map(|(seen, done)| *done - *seen));
        latencies.sort();
        let [median, tail] = [50, 99].map(|percent| latencies[CHANGES * percent / 100].as_secs_f64() * 1e3);
        results.record(row, &[(CHANGE_CPU, cpu), (MEDIAN, median), (TAIL, tail), (PEAK, process.peak_megabytes()?)]);
        process.stop().await?;
    }
    Ok(())
}

pub async fn shards(options: &Options, planes: &Planes, results: &mut Results) -> Result {
    let rows = Vec::from_iter(SHARDS.into_iter().filter(|(row, _)| options.wants(row)));
    if rows.is_empty() {
        return Ok(());
    }
    let (mut foreman, mut replicas) = (Foreman::start(planes).await?, Vec::new());
    for (row, count) in rows {
        while replicas.len() < count {
            replicas.push(Process::contender(REPLICA, Some(&foreman.plane.server.kubeconfig()))?);
        }
        let first = &mut replicas[0];
        first.run_until(foreman.wait_for_even_shares(count)).await?;
        // When these are done, each replica has its snapshot.
        first.run_until(foreman.have_done(SLOW_JOBS / 10, 0.0)).await?;
        for _ in 0..options.runs {
            let started = Instant::now();
            first.run_until(foreman.have_done(SLOW_JOBS, 0.0)).await?;
            results.record(row, &[(SYNCS, SLOW_JOBS as f64 / started.elapsed().as_secs_f64())]);
        }
    }
    Ok(())
}
