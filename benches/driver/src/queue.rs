//! The work queue alone: as a controller has it, with a name, metrics and a rate limiter, and bare.

use std::time::Instant;

use crate::{
    Options, Result,
    process::Process,
    results::{Results, THROUGHPUT},
};

const ROWS: [(&str, &str); 8] = [
    ("queue/client-go-all-cores", "client-go queue"),
    ("queue/client-go-one-thread", "client-go queue one-thread"),
    ("queue/kubeloop-all-cores", "kubeloop queue"),
    ("queue/kubeloop-one-thread", "kubeloop queue one-thread"),
    ("queue/bare-client-go-all-cores", "client-go queue bare"),
    ("queue/bare-client-go-one-thread", "client-go queue bare one-thread"),
    ("queue/bare-kubeloop-all-cores", "kubeloop queue bare"),
    ("queue/bare-kubeloop-one-thread", "kubeloop queue bare one-thread"),
];

pub async fn measure(options: &Options, results: &mut Results) -> Result {
    for _ in 0..options.runs {
        for (row, setup) in ROWS.into_iter().filter(|(row, _)| options.wants(row)) {
            let mut process = Process::contender(setup, None)?;
            process.ask("keys", options.keys).await?;
            let started = Instant::now();
            let handled: usize = process.ask("run", 0).await?.parse()?;
            if handled != options.keys {
                return Err(format!("{row} handled {handled} of {} keys", options.keys).into());
            }
            results.record(row, &[(THROUGHPUT, handled as f64 / 1e6 / started.elapsed().as_secs_f64())]);
            process.stop().await?;
        }
    }
    Ok(())
}
