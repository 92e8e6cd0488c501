//! What each figure shows.

mod by_case;
mod by_turn;
mod comparisons;
mod curves;
mod engines;
mod explanation;
mod frontier;
pub mod history;
mod over_time;
mod sweep;
pub mod trend;

use brixbench_model::{Latency, Metric, Statistic};

use crate::chart::Figure;
use crate::run::Run;

// Those that the page shows unfolded.
pub const OVERVIEW: &str = "01-throughput-and-mean-latency";
pub const SWEEP: &str = "10-latency-against-throughput";
pub const COMPARISONS: &str = "11-comparisons";
pub const EXPLANATION: &str = "17-explanation";
pub const FRONTIER: &str = "18-frontier";

/// Each figure's file name; `None` where the run has nothing for it. The first three names are the Go brixbench's.
pub fn of_run(run: &Run) -> Vec<(&'static str, Option<Figure>)> {
    vec![
        (OVERVIEW, by_case::overview(run)),
        ("02-ttft-latency", by_case::percentiles(run, Latency::Ttft, "Time to first token")),
        ("03-tpot-latency", by_case::percentiles(run, Latency::Tpot, "Time per output token")),
        ("04-itl-latency", by_case::percentiles(run, Latency::Itl, "Inter-token latency")),
        ("05-e2el-latency", by_case::percentiles(run, Latency::E2el, "End-to-end latency")),
        ("06-latency-distributions", by_case::distributions(run)),
        ("07-latency-over-time", over_time::latency(run)),
        ("08-load-over-time", over_time::load(run)),
        ("09-engines-over-time", engines::figure(run)),
        (SWEEP, sweep::figure(run)),
        (COMPARISONS, comparisons::figure(run)),
        ("12-requests-per-pod", by_case::requests_per_pod(run)),
        ("13-cases-over-time", over_time::case_by_case(run)),
        ("14-replicas-over-time", over_time::replicas(run)),
        ("15-classes-over-time", over_time::classes(run)),
        ("16-by-turn", by_turn::figure(run)),
        (EXPLANATION, explanation::figure(run)),
        (FRONTIER, frontier::figure(run)),
    ]
}

/// The percentiles above the median that some case reports for `latency`, in rising order.
fn tail_percentiles(run: &Run, latency: Latency) -> Vec<f64> {
    let metrics = run.cases_and_steps().flat_map(|case| case.result.metrics.all());
    let mut percents: Vec<_> = metrics
        .filter_map(|(metric, _)| match metric {
            Metric::Latency(Statistic::Percentile(percent), name) if name == latency && percent > 50.0 => Some(percent),
            _ => None,
        })
        .collect();
    percents.sort_by(f64::total_cmp);
    percents.dedup();
    percents
}
