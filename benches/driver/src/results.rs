//! The samples of every row, and their medians.

use std::time::Instant;

/// The name of a measure is the heading of its column.
pub type Measure = &'static str;

pub const WALL: Measure = "Wall s";
pub const CPU: Measure = "CPU s";
pub const PEAK: Measure = "Peak MB";
pub const READ: Measure = "Read µs";
pub const STEADY: Measure = "Steady MB";
pub const EVENT_CPU: Measure = "CPU µs/event";
pub const THROUGHPUT: Measure = "Million keys/s";
pub const POD_CPU: Measure = "CPU µs/Pod";
pub const POD_MEMORY: Measure = "KB/Pod";
pub const CHANGE_CPU: Measure = "CPU µs/change";
pub const MEDIAN: Measure = "Median ms";
pub const TAIL: Measure = "99th percentile ms";
pub const SYNCS: Measure = "Syncs/s";
pub const AFTER_SYNC: Measure = "After sync s";

pub struct Results {
    started: Instant,
    samples: Vec<(String, Measure, f64)>,
}

impl Results {
    pub fn new() -> Self {
        Self { started: Instant::now(), samples: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// Notes one run of a row, and shows it as progress. A row's name is `table/contender`.
    pub fn record(&mut self, row: &str, figures: &[(Measure, f64)]) {
        self.samples.extend(figures.iter().map(|&(measure, value)| (row.to_owned(), measure, value)));
        let run = self.values(row, figures[0].0).len();
        let figures: Vec<_> = figures.iter().map(|&(measure, value)| format!("{measure} {}", rounded(value))).collect();
        let seconds = self.started.elapsed().as_secs();
        eprintln!("[{:2}:{:02}] {row}, run {run}: {}", seconds / 60, seconds % 60, figures.join(", "));
    }

    pub fn median(&self, row: &str, measure: Measure) -> Option<f64> {
        let values = self.values(row, measure);
        let middle = values.get(values.len() / 2)?;
        Some(middle.midpoint(values[(values.len() - 1) / 2]))
    }

    /// Prints the medians as Markdown tables.
    pub fn print(&self) {
        let table_of = |row: &str| row.split('/').next().unwrap_or_default().to_owned();
        for table in distinct(self.samples.iter().map(|(row, ..)| table_of(row))) {
            let samples = self.samples.iter().filter(|(row, ..)| table_of(row) == table);
            let measures = distinct(samples.clone().map(|&(_, measure, _)| measure));
            println!("\n| Row | {} |\n|---|{}", measures.join(" | "), "--:|".repeat(measures.len()));
            for row in distinct(samples.map(|(row, ..)| row)) {
                let cells = measures.iter().map(|measure| self.median(row, measure).map(rounded).unwrap_or_default());
                println!("| `{row}` | {} |", cells.collect::<Vec<_>>().join(" | "));
            }
        }
    }

    /// In rising order.
    fn values(&self, row: &str, measure: Measure) -> Vec<f64> {
        let samples = self.samples.iter().filter(|sample| (&*sample.0, sample.1) == (row, measure));
        let mut values: Vec<_> = samples.map(|sample| sample.2).collect();
        values.sort_by(f64::total_cmp);
        values
    }
}

pub fn rounded(value: f64) -> String {
    let decimals = [10.0, 100.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}
