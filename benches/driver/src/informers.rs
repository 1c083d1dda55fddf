//! Every row that caches Pods.

use std::{collections::HashMap, path::Path, sync::Arc};

use crate::{
    Options, Result,
    plane::{Plane, Planes},
    process::Process,
    results::{CPU, EVENT_CPU, Measure, PEAK, POD_CPU, POD_MEMORY, READ, Results, STEADY},
    stand_in::{SAMPLES, Samples},
    workload::{self, Workload},
};

/// A row's name, and the contender with its words.
type Row = (&'static str, &'static str);

const PROJECTION: &str = "kubeloop slim one-thread";
const DECODED: &str = "kubeloop whole one-thread";
const PACKED: &str = "kubeloop whole packed field-index one-thread";

const SYNC: &[Row] = &[
    ("download/json", "kubeloop download one-thread"),
    ("download/protobuf", "kubeloop download protobuf one-thread"),
    ("whole/client-go-defaults", "client-go whole"),
    ("whole/client-go-protobuf", "client-go whole protobuf"),
    ("whole/client-go-streaming", "client-go whole protobuf streaming trim"),
    ("whole/kube-rs-defaults", "kube-rs whole"),
    ("whole/kube-rs-paged", "kube-rs whole trim one-thread"),
    ("whole/kube-rs-streaming", "kube-rs whole streaming trim one-thread"),
    ("whole/kubeloop-defaults", "kubeloop whole streaming"),
    ("whole/kubeloop-list", DECODED),
    ("whole/kubeloop-packed", PACKED),
    ("whole/kubeloop-packed-json", "kubeloop whole packed json one-thread"),
    ("projection/client-go-transform", "client-go slim protobuf trim"),
    ("projection/client-go-streaming", "client-go slim protobuf streaming trim"),
    ("projection/kube-rs-paged", "kube-rs slim one-thread"),
    ("projection/kube-rs-streaming", "kube-rs slim streaming one-thread"),
    ("projection/kubeloop-defaults", "kubeloop slim streaming"),
    ("projection/kubeloop-list", PROJECTION),
    ("projection/kubeloop-field-numbers", "kubeloop slim field-numbers one-thread"),
];
/// Each goes on with the process of the row above that has the same set-up.
const RELIST: &[Row] = &[("relist/projection", PROJECTION), ("relist/decoded", DECODED), ("relist/packed", PACKED)];
const EVENTS: &[Row] = &[
    ("events/client-go", "client-go slim protobuf trim"),
    ("events/kube-rs", "kube-rs slim one-thread"),
    ("events/kubeloop", PROJECTION),
    ("events/kubeloop-http1", "kubeloop slim http1 one-thread"),
];
const SMALL: &[Row] =
    &[("growth/projection-small", PROJECTION), ("growth/decoded-small", DECODED), ("growth/packed-small", PACKED)];
const LARGE: &[Row] =
    &[("growth/projection-large", PROJECTION), ("growth/decoded-large", DECODED), ("growth/packed-large", PACKED)];
const DISTINCT: Row = ("distinct/packed", PACKED);

/// Whether any chosen row needs the standard workload.
pub fn needs_pods(options: &Options) -> bool {
    wanted(options, &[SYNC, RELIST, EVENTS, SMALL, LARGE].concat()).next().is_some()
}

fn wanted<'a>(options: &'a Options, rows: &'a [Row]) -> impl Iterator<Item = Row> + 'a {
    rows.iter().copied().filter(|(row, _)| options.wants(row))
}

async fn synced(setup: &str, kubeconfig: &Path) -> Result<(Process, [(Measure, f64); 3])> {
    let mut process = Process::contender(setup, Some(kubeconfig))?;
    process.answer().await?;
    let cost = process.cost()?;
    Ok((process, cost))
}

pub async fn sync(options: &Options, kubeconfig: &Path, results: &mut Results) -> Result {
    let mut checksums = Checksums::of(options.pods);
    // Taking turns spreads a slow spell of the machine over all contenders.
    for (row, setup) in SYNC.repeat(options.runs) {
        let relist = wanted(options, RELIST).find(|relist| relist.1 == setup);
        if !options.wants(row) && relist.is_none() {
            continue;
        }
        let (mut process, cost) = synced(setup, kubeconfig).await?;
        if row.starts_with("download/") {
            results.record(row, &cost);
        } else {
            let (steady, read) = (process.resident_megabytes()?, checksums.verify(row, setup, &mut process).await?);
            results.record(row, &[&cost[..], &[(READ, read)]].concat());
            if let Some((row, _)) = relist {
                let before = process.cpu_seconds()?;
                process.ask("relist", options.pods).await?;
                let (cpu, peak) = (process.cpu_seconds()? - before, process.peak_megabytes()?);
                checksums.verify(row, setup, &mut process).await?;
                results.record(row, &[(CPU, cpu), (STEADY, steady), (PEAK, peak)]);
            }
        }
        process.stop().await?;
    }
    Ok(())
}

/// What an event costs depends on how many arrive at once. So here the contenders all hear the same ones.
pub async fn events(options: &Options, plane: &Plane, results: &mut Results) -> Result {
    let mut contenders = Vec::new();
    for (row, setup) in wanted(options, EVENTS) {
        contenders.push((row, setup, synced(setup, &plane.server.kubeconfig()).await?.0, 0.0));
    }
    let pods = options.pods.min(options.updates / 2);
    for run in (1..=options.runs).take_while(|_| wanted(options, EVENTS).next().is_some()) {
        for (.., process, before) in &mut contenders {
            *before = process.cpu_seconds()?;
        }
        workload::touch(&plane.client, pods).await?;
        let mut checksums = Checksums::of(options.pods);
        for (row, setup, process, before) in &mut contenders {
            process.ask("updates", run * 2 * pods).await?;
            results.record(row, &[(EVENT_CPU, (process.cpu_seconds()? - *before) * 1e6 / (2 * pods) as f64)]);
            checksums.verify(row, setup, process).await?;
        }
    }
    Ok(())
}

/// From half the standard workload to five times it, less what the process costs with a single Pod.
pub async fn growth(options: &Options, samples: &Arc<Samples>, results: &mut Results) -> Result {
    let single = samples.serve(1)?;
    for (rows, count) in [(SMALL, options.pods / 2), (LARGE, options.pods * 5)] {
        let (kubeconfig, mut checksums) = (samples.serve(count)?, Checksums::of(count));
        for (row, setup) in wanted(options, &rows.repeat(options.runs)) {
            let (_, [_, (_, base_cpu), (_, base_peak)]) = synced(setup, single.path()).await?;
            let (mut process, [_, (_, cpu), (_, peak)]) = synced(setup, kubeconfig.path()).await?;
            checksums.verify(row, setup, &mut process).await?;
            let per_pod = [(POD_CPU, (cpu - base_cpu) * 1e6), (POD_MEMORY, (peak - base_peak) * 1e3)];
            let per_pod = per_pod.map(|(measure, total)| (measure, total / count as f64));
            results.record(row, &[&per_pod[..], &[(PEAK, peak)]].concat());
            process.stop().await?;
        }
    }
    Ok(())
}

/// The worst case for packing. Each Pod is compressed on its own, so it gains nothing from the stand-in's repeats.
pub async fn distinct(options: &Options, planes: &Planes, results: &mut Results) -> Result {
    let (row, setup) = DISTINCT;
    if !options.wants(row) {
        return Ok(());
    }
    let plane = planes.start(Workload::DistinctPods(SAMPLES.min(options.pods))).await?;
    let kubeconfig = Samples::fetch(&plane.client).await?.serve(options.pods)?;
    drop(plane);
    for _ in 0..options.runs {
        let (mut process, [_, cpu, peak]) = synced(setup, kubeconfig.path()).await?;
        let read = Checksums::of(options.pods).verify(row, setup, &mut process).await?;
        results.record(row, &[cpu, peak, (READ, read)]);
        process.stop().await?;
    }
    Ok(())
}

/// Holds all contenders to the same data.
struct Checksums {
    pods: usize,
    /// Each part of the checksum, and the row that first gave it.
    agreed: HashMap<&'static str, (String, String)>,
}

impl Checksums {
    fn of(pods: usize) -> Self {
        Self { pods, agreed: HashMap::from([("number", (pods.to_string(), "the workload".into()))]) }
    }

    /// Returns the CPU time per Pod, in µs, of reading and summing them all.
    async fn verify(&mut self, row: &str, setup: &str, process: &mut Process) -> Result<f64> {
        let before = process.cpu_seconds()?;
        let answer = process.ask("checksum", 0).await?;
        let parts = ["number", "nine fields", "deeper fields"];
        let mut values = answer.split(' ');
        for part in parts.into_iter().take(if setup.contains("whole") { 3 } else { 2 }) {
            let value = values.next().ok_or_else(|| format!("{row} gave {answer:?} for a checksum"))?;
            let (agreed, source) = self.agreed.entry(part).or_insert_with(|| (value.into(), row.into()));
            if agreed != value {
                return Err(format!("{row} and {source} differ in the {part} of their Pods: {value}, {agreed}").into());
            }
        }
        Ok((process.cpu_seconds()? - before) * 1e6 / self.pods as f64)
    }
}
