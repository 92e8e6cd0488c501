//! The two files of a run's timeslices.

use std::io::{self, Write};

use super::{Distribution, Timeslices, Window};
use crate::json;

const WINDOW_COLUMNS: [&str; 16] = [
    "slice",
    "simulated",
    "start_s",
    "end_s",
    "is_complete",
    "request_count",
    "error_count",
    "completed_count",
    "output_tokens",
    "output_chunks",
    "request_throughput",
    "output_throughput",
    "goodput",
    "goodput_from_schedule",
    "avg_concurrency",
    "max_concurrency",
];

impl Timeslices {
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        json::write(out, self, 2)
    }

    /// One row a slice. An empty cell is null.
    pub fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        let mut header = WINDOW_COLUMNS.map(String::from).to_vec();
        for (name, distribution) in self.overall.metrics.named() {
            let percentiles = distribution.percentiles.iter().map(|(percent, _)| format!("p{percent}"));
            let statistics =
                ["count", "sum", "avg", "min", "max", "std"].map(String::from).into_iter().chain(percentiles);
            header.extend(statistics.map(|statistic| format!("{name}_ms_{statistic}")));
        }
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(out);
        csv.write_record(header)?;
        for (slice, window) in self.timeslices.iter().enumerate() {
            let latencies = window.metrics.named().map(|(_, distribution)| distribution_cells(distribution));
            csv.serialize((slice, self.simulated, window_cells(window), latencies))?;
        }
        csv.flush()
    }
}

fn window_cells(w: &Window) -> impl serde::Serialize {
    (
        (w.start_s, w.end_s, w.is_complete),
        (w.request_count, w.error_count, w.completed_count, w.output_tokens, w.output_chunks),
        (w.request_throughput, w.output_throughput, w.goodput, w.goodput_from_schedule),
        (w.avg_concurrency, w.max_concurrency),
    )
}

fn distribution_cells(d: &Distribution) -> impl serde::Serialize {
    (d.count, [d.sum, d.avg, d.min, d.max, d.std], d.percentiles.iter().map(|(_, value)| *value).collect::<Vec<_>>())
}
