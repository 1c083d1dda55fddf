//! Fault simulations of the five controllers, and of the kit itself.
//!
//! `cargo test` runs a few seeds of each. `SEEDS=10000` or `SEEDS=500..600` chooses others, as `make sim` does.

#[path = "../fakes/compute.rs"]
mod compute;
mod kit;
mod node_ipam;
mod node_manager;
mod nodelink;
mod pod_route;
mod service_cidr;
mod shards;
#[path = "../fakes/switch.rs"]
mod switch;

use std::ops::Range;

use kubeloop::{
    recording::Recording,
    testing::{Replay, Scenario, Simulation},
};
use serde_json::Value;

fn seeds(by_default: u64) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..by_default };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("SEEDS must be a count or FIRST..END");
    let seeds = number(first)..number(end);
    assert!(!seeds.is_empty(), "SEEDS names no seed");
    seeds
}

/// Runs each seed twice, and replays every process of it.
fn assert_repeats_and_replays<S: Scenario>(simulation: &Simulation<S>, seeds: impl IntoIterator<Item = u64>) {
    for seed in seeds {
        let trace = simulation.trace(seed);
        assert!(trace == simulation.trace(seed), "seed {seed} does not repeat");
        for (process, text) in &trace.recordings {
            let report = simulation.replay(seed, Replay::new(Recording::parse(process, text).unwrap()));
            if !report.is_same() {
                let dir = format!(
                    "target/simulation/replay-{}-{seed}",
                    std::any::type_name::<S>().replace([':', '<', '>'], "-")
                );
                trace.save(&dir).unwrap();
                panic!("{dir}/{process}.jsonl does not replay: {report}");
            }
        }
    }
}

/// Declares the tests that every scenario has.
macro_rules! simulate {
    ($simulation:expr) => {
        #[test]
        fn survives_faults() {
            $simulation.run(crate::seeds(12));
        }

        #[test]
        #[ignore = "takes ten seconds unless it is optimised: make sim"]
        fn survives_a_hunt() {
            $simulation.hunt();
        }

        #[test]
        fn repeats_and_replays() {
            crate::assert_repeats_and_replays(&$simulation, crate::seeds(2));
        }
    };
}
use simulate;

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns an error with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
use ensure;
