//! What kubeloop aims for, as ratios of medians within one run.

use crate::results::{
    AFTER_SYNC, CHANGE_CPU, CPU, EVENT_CPU, MEDIAN, Measure, PEAK, READ, Results, STEADY, SYNCS, TAIL, THROUGHPUT,
    WALL, rounded,
};

#[derive(Clone, Copy)]
enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

const SLIM_PEERS: &[&str] = &[
    "projection/client-go-transform",
    "projection/client-go-streaming",
    "projection/kube-rs-streaming",
    "projection/kube-rs-paged",
];
const CLIENT_GO: &[&str] = &["whole/client-go-defaults", "whole/client-go-protobuf", "whole/client-go-streaming"];
const LOOP_PEERS: &[&str] = &["loop/client-go", "loop/kube-rs"];
const TUNED_KUBE_RS: &[&str] = &["whole/kube-rs-streaming", "whole/kube-rs-paged"];

/// Our row, the measure, the rows of which the best on that measure is the yardstick, and the goal.
const RATIOS: &[(&str, Measure, &[&str], Goal)] = &[
    ("whole/kubeloop-defaults", CPU, CLIENT_GO, Goal::AtMost(0.6)),
    ("whole/kubeloop-defaults", WALL, CLIENT_GO, Goal::AtMost(0.75)),
    ("whole/kubeloop-defaults", CPU, TUNED_KUBE_RS, Goal::AtMost(0.4)),
    ("projection/kubeloop-defaults", CPU, SLIM_PEERS, Goal::AtMost(0.4)),
    ("projection/kubeloop-list", WALL, &["download/protobuf"], Goal::AtMost(1.15)),
    ("whole/kubeloop-packed", CPU, &["whole/client-go-protobuf"], Goal::AtMost(0.45)),
    ("whole/kubeloop-packed", PEAK, &["whole/client-go-protobuf"], Goal::AtMost(0.06)),
    ("whole/kubeloop-packed", READ, &["whole/kubeloop-packed-json"], Goal::AtMost(0.6)),
    ("relist/packed", CPU, &["whole/kubeloop-packed"], Goal::AtMost(0.5)),
    ("events/kubeloop", EVENT_CPU, &["events/kube-rs"], Goal::AtMost(0.7)),
    ("queue/kubeloop-one-thread", THROUGHPUT, &["queue/client-go-one-thread"], Goal::AtLeast(1.5)),
    ("queue/kubeloop-all-cores", THROUGHPUT, &["queue/client-go-all-cores"], Goal::AtLeast(1.5)),
    ("loop/kubeloop", CHANGE_CPU, &["loop/client-go"], Goal::AtMost(0.5)),
    ("loop/kubeloop", CHANGE_CPU, &["loop/kube-rs"], Goal::AtMost(0.8)),
    ("loop/kubeloop", MEDIAN, LOOP_PEERS, Goal::AtMost(1.0)),
    ("loop/kubeloop", TAIL, LOOP_PEERS, Goal::AtMost(1.0)),
    ("shards/4-replicas", SYNCS, &["shards/1-replica"], Goal::AtLeast(3.4)),
    ("node-ipam/kubeloop", CPU, &["node-ipam/kube-controller-manager"], Goal::AtMost(0.4)),
    ("node-ipam/kubeloop", PEAK, &["node-ipam/kube-controller-manager"], Goal::AtMost(0.2)),
    ("pod-route/log", CPU, &["projection/client-go-transform"], Goal::AtMost(0.6)),
    ("pod-route/log", PEAK, &["projection/client-go-transform"], Goal::AtMost(0.1)),
];

/// Prints each target whose rows were all measured.
pub fn print(results: &Results) {
    let mut lines = Vec::new();
    for &(row, measure, yardsticks, goal) in RATIOS {
        let medians: Option<Vec<_>> =
            yardsticks.iter().map(|&row| Some((results.median(row, measure)?, row))).collect();
        let sign = if matches!(measure, THROUGHPUT | SYNCS) { -1.0 } else { 1.0 };
        let best = medians.into_iter().flatten().min_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)));
        if let Some((ours, (theirs, peer))) = results.median(row, measure).zip(best) {
            lines.push(line(row, measure, ours, (&format!("`{peer}`"), theirs), goal));
        }
    }
    for row in ["relist/projection", "relist/decoded", "relist/packed"] {
        if let Some((peak, steady)) = results.median(row, PEAK).zip(results.median(row, STEADY)) {
            lines.push(line(row, PEAK, peak, ("its steady state", steady), Goal::AtMost(1.15)));
        }
    }
    if let Some(seconds) = results.median("pod-route/ovs", AFTER_SYNC) {
        lines.push(line("pod-route/ovs", AFTER_SYNC, seconds, ("the limit", 5.0), Goal::AtMost(1.0)));
    }
    if let Some(peak) = results.median("growth/packed-large", PEAK) {
        lines.push(line("growth/packed-large", PEAK, peak, ("the limit", 250.0), Goal::AtMost(1.0)));
    }
    if !lines.is_empty() {
        println!("\n| Row | Measure | Ours | Against | Ratio | Target | |\n|---|---|--:|---|--:|---|---|");
        println!("{}", lines.join("\n"));
    }
}

fn line(row: &str, measure: Measure, ours: f64, (yardstick, theirs): (&str, f64), goal: Goal) -> String {
    let ratio = ours / theirs;
    let verdict = |met| if met { "met" } else { "**missed**" };
    let (target, verdict) = match goal {
        Goal::AtMost(most) => (format!("≤ {most}"), verdict(ratio <= most)),
        Goal::AtLeast(least) => (format!("≥ {least}"), verdict(ratio >= least)),
    };
    let (ours, theirs) = (rounded(ours), rounded(theirs));
    format!("| `{row}` | {measure} | {ours} | {theirs}, {yardstick} | {ratio:.2} | {target} | {verdict} |")
}
