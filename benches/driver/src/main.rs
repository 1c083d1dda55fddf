//! Measures kubeloop and its peers side by side. docs/performance.md describes the method.

mod chart;
mod controllers;
mod informers;
mod node_ipam;
mod plane;
mod pod_route;
mod process;
mod queue;
mod results;
mod stand_in;
mod targets;
mod workload;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

use crate::{plane::Planes, results::Results, stand_in::Samples, workload::Workload};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures kubeloop and its peers side by side. `make bench` builds the contenders and runs this.
#[derive(Parser)]
struct Options {
    /// Measure only the rows whose name holds one of these, such as `projection/` or `kubeloop`
    rows: Vec<String>,
    /// How many Pods the standard workload has
    #[arg(long, default_value_t = 30_000, value_parser = at_least(100))]
    pods: usize,
    /// How many Nodes need a pod CIDR
    #[arg(long, default_value_t = 5000, value_parser = at_least(1))]
    nodes: usize,
    /// How many watch events each run has
    #[arg(long, default_value_t = 2000, value_parser = at_least(2))]
    updates: usize,
    /// How many keys pass through the queue
    #[arg(long, default_value_t = 2_000_000, value_parser = at_least(1))]
    keys: usize,
    /// How often each row is measured
    #[arg(long, default_value_t = 3, value_parser = at_least(1))]
    runs: usize,
    /// Keep the loaded workloads in this folder, and use those that are there already
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Draw the main rows into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn at_least(least: u64) -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(least..)
}

impl Options {
    fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|part| row.contains(part))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (options, mut results) = (Options::parse(), Results::new());
    // Dropping the work ends every server and contender that it started.
    let outcome = tokio::select! {
        outcome = measure(&options, &mut results) => outcome,
        _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
    };
    results.print();
    targets::print(&results);
    match outcome.and_then(|()| save_chart(&options, &results)) {
        Ok(()) if results.is_empty() => eprintln!("bench: no row's name holds {}", options.rows.join(" or ")),
        Ok(()) => return ExitCode::SUCCESS,
        Err(error) => eprintln!("bench: {error}"),
    }
    ExitCode::FAILURE
}

fn save_chart(options: &Options, results: &Results) -> Result {
    let Some(path) = &options.chart else { return Ok(()) };
    let chart = chart::draw(results, options.pods).ok_or("the chart needs the rows `whole/` and `projection/`")?;
    Ok(std::fs::write(path, chart)?)
}

async fn measure(options: &Options, results: &mut Results) -> Result {
    let planes = Planes::new(options.keep.as_deref())?;
    queue::measure(options, results).await?;
    if informers::needs_pods(options) || pod_route::ROWS.iter().any(|row| options.wants(row)) {
        let plane = planes.start(Workload::Pods(options.pods)).await?;
        // Also makes the server fill its cache, which no contender should have to wait for.
        let samples = Samples::fetch(&plane.client).await?;
        informers::sync(options, &plane.server.kubeconfig(), results).await?;
        pod_route::measure(options, &plane, results).await?;
        informers::events(options, &plane, results).await?;
        drop(plane);
        informers::growth(options, &samples, results).await?;
    }
    informers::distinct(options, &planes, results).await?;
    controllers::event_to_write(options, &planes, results).await?;
    controllers::shards(options, &planes, results).await?;
    node_ipam::measure(options, &planes, results).await
}
