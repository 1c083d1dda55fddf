//! What kubeloop aims for, as ratios of medians within one run.

use crate::results::{
    AFTER_SYNC, CPU, EVENT_CPU, Measure, PEAK, POD_CPU, POD_MEMORY, Results, STEADY, THROUGHPUT, WALL, rounded,
};

#[derive(Clone, Copy)]
enum Goal {
    AtMost(f64),
    AtLeast(f64),
    /// This far from 1, either way.
    Within(f64),
    /// Shown for comparison only.
    None,
}

const SLIM_PEERS: &[&str] = &[
    "projection/client-go-transform",
    "projection/client-go-streaming",
    "projection/kube-rs-streaming",
    "projection/kube-rs-paged",
];
const TUNED_KUBE_RS: &[&str] = &["whole/kube-rs-streaming", "whole/kube-rs-paged"];

/// Our row, the measure, the rows of which the best on that measure is the yardstick, and the goal.
const RATIOS: &[(&str, Measure, &[&str], Goal)] = &[
    ("projection/kubeloop-list", CPU, SLIM_PEERS, Goal::AtMost(0.5)),
    ("projection/kubeloop-list", PEAK, SLIM_PEERS, Goal::AtMost(0.75)),
    ("projection/kubeloop-list", WALL, SLIM_PEERS, Goal::AtMost(0.85)),
    ("whole/kubeloop-decoded", CPU, TUNED_KUBE_RS, Goal::AtMost(0.75)),
    ("whole/kubeloop-decoded", PEAK, TUNED_KUBE_RS, Goal::AtMost(0.75)),
    ("whole/kubeloop-packed", PEAK, &["whole/client-go-protobuf"], Goal::AtMost(0.15)),
    ("whole/kubeloop-packed", CPU, TUNED_KUBE_RS, Goal::AtMost(1.0)),
    ("events/kubeloop", EVENT_CPU, &["events/client-go"], Goal::AtMost(0.5)),
    ("events/kubeloop", EVENT_CPU, &["events/kube-rs"], Goal::AtMost(1.0)),
    ("queue/kubeloop-one-thread", THROUGHPUT, &["queue/client-go", "queue/client-go-one-thread"], Goal::AtLeast(2.0)),
    ("queue/kubeloop-all-cores", THROUGHPUT, &["queue/client-go"], Goal::AtLeast(2.0)),
    ("node-ipam/kubeloop", CPU, &["node-ipam/kube-controller-manager"], Goal::AtMost(0.5)),
    ("node-ipam/kubeloop", PEAK, &["node-ipam/kube-controller-manager"], Goal::AtMost(0.33)),
    ("node-ipam/kubeloop", WALL, &["node-ipam/kube-controller-manager"], Goal::AtMost(1.0)),
    ("pod-route/log", CPU, &["projection/client-go-transform"], Goal::AtMost(0.6)),
    ("pod-route/log", PEAK, &["projection/client-go-transform"], Goal::AtMost(0.1)),
    ("pod-route/log", PEAK, &["projection/client-go-streaming"], Goal::None),
    ("growth/projection-large", POD_CPU, &["growth/projection-small"], Goal::Within(0.2)),
    ("growth/projection-large", POD_MEMORY, &["growth/projection-small"], Goal::Within(0.2)),
    ("growth/decoded-large", POD_CPU, &["growth/decoded-small"], Goal::Within(0.2)),
    ("growth/decoded-large", POD_MEMORY, &["growth/decoded-small"], Goal::Within(0.2)),
    ("growth/packed-large", POD_CPU, &["growth/packed-small"], Goal::Within(0.2)),
    ("growth/packed-large", POD_MEMORY, &["growth/packed-small"], Goal::Within(0.2)),
];

/// Prints each target whose rows were all measured.
pub fn print(results: &Results) {
    let mut lines = Vec::new();
    for &(row, measure, yardsticks, goal) in RATIOS {
        let medians: Option<Vec<_>> =
            yardsticks.iter().map(|&row| Some((results.median(row, measure)?, row))).collect();
        let sign = if measure == THROUGHPUT { -1.0 } else { 1.0 };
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
        Goal::Within(margin) => (format!("1 ± {margin}"), verdict((ratio - 1.0).abs() <= margin)),
        Goal::None => ("none".into(), ""),
    };
    let (ours, theirs) = (rounded(ours), rounded(theirs));
    format!("| `{row}` | {measure} | {ours} | {theirs}, {yardstick} | {ratio:.2} | {target} | {verdict} |")
}
