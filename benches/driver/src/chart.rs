//! The README's picture: bars for the rows that most users choose between.

use std::fmt::Write;

use crate::results::{CPU, Measure, PEAK, Results, WALL, rounded};

/// Each group's heading, and its rows with their labels.
const GROUPS: [(&str, &[(&str, &str)]); 3] = [
    (
        "Whole Pods, defaults",
        &[
            ("whole/client-go-defaults", "client-go, JSON"),
            ("whole/client-go-protobuf", "client-go, protobuf"),
            ("whole/kube-rs-defaults", "kube-rs, JSON"),
            ("whole/kubeloop-defaults", "kubeloop, protobuf"),
        ],
    ),
    (
        "Whole Pods, tuned for memory",
        &[
            ("whole/client-go-streaming", "client-go, protobuf"),
            ("whole/kube-rs-streaming", "kube-rs, JSON"),
            ("whole/kubeloop-packed", "kubeloop, protobuf"),
        ],
    ),
    (
        "Nine fields, tuned",
        &[
            ("projection/client-go-streaming", "client-go, protobuf"),
            ("projection/kube-rs-paged", "kube-rs, JSON"),
            ("projection/kubeloop-list", "kubeloop, protobuf"),
        ],
    ),
];
const MEASURES: [Measure; 3] = [WALL, CPU, PEAK];
const LABEL_WIDTH: usize = 170;
const COLUMN_WIDTH: usize = 210;
const LONGEST_BAR: f64 = 160.0;
const LINE_HEIGHT: usize = 22;

/// An SVG document. `None` unless all its rows were measured.
pub fn draw(results: &Results, pods: usize) -> Option<String> {
    let all_rows = || GROUPS.iter().flat_map(|(_, rows)| *rows);
    let largest = |measure| all_rows().filter_map(|(row, _)| results.median(row, measure)).fold(0.0, f64::max);
    let columns = || MEASURES.into_iter().zip((LABEL_WIDTH..).step_by(COLUMN_WIDTH));

    let (mut body, mut y) = (String::new(), LINE_HEIGHT);
    writeln!(body, r#"<text x="10" y="{y}">From start to a synced cache of {pods} Pods. Shorter is better.</text>"#)
        .ok()?;
    y += LINE_HEIGHT;
    for (measure, x) in columns() {
        writeln!(body, r#"<text x="{x}" y="{y}" font-weight="bold">{measure}</text>"#).ok()?;
    }
    for (heading, rows) in GROUPS {
        y += LINE_HEIGHT + 6;
        writeln!(body, r#"<text x="10" y="{y}" font-weight="bold">{heading}</text>"#).ok()?;
        for (row, label) in rows {
            y += LINE_HEIGHT;
            writeln!(body, r#"<text x="20" y="{y}">{label}</text>"#).ok()?;
            for (measure, x) in columns() {
                let value = results.median(row, measure)?;
                let (width, top) = (value / largest(measure) * LONGEST_BAR, y - 12);
                let color = if row.contains("kubeloop") { "#0969da" } else { "#8c959f" };
                writeln!(body, r#"<rect x="{x}" y="{top}" width="{width:.1}" height="15" fill="{color}"/>"#).ok()?;
                writeln!(body, r#"<text x="{:.0}" y="{y}">{}</text>"#, x as f64 + width + 5.0, rounded(value)).ok()?;
            }
        }
    }
    let (width, height) = (LABEL_WIDTH + MEASURES.len() * COLUMN_WIDTH, y + LINE_HEIGHT);
    let size = format!(r#"width="{width}" height="{height}""#);
    let start = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">"#);
    Some(format!("{start}\n<rect {size} fill=\"white\"/>\n{body}</svg>\n"))
}
