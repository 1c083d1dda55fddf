//! The work queue alone.

use std::time::Instant;

use crate::{
    Options, Result,
    process::Process,
    results::{Results, THROUGHPUT},
};

const ROWS: [(&str, &str); 4] = [
    ("queue/client-go", "client-go queue"),
    ("queue/client-go-one-thread", "client-go queue one-thread"),
    ("queue/kubeloop-all-cores", "kubeloop queue"),
    ("queue/kubeloop-one-thread", "kubeloop queue one-thread"),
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
