//! What each chart shows.

mod by_case;
mod by_turn;
mod curves;
mod engines;
mod frontier;
mod gpus;
pub mod history;
mod over_time;
mod studies;
mod sweep;
mod verdicts;

use brixbench_model::{Latency, Study};
use brixbench_store::files;

use crate::chart::Chart;
use crate::run::Run;

// Those that the page shows unfolded.
pub const OVERVIEW: &str = "01-throughput-and-mean-latency";
pub const SWEEP: &str = "10-latency-against-throughput";
pub const COMPARISONS: &str = "11-comparisons";
pub const REPLICAS: &str = "14-replicas-over-time";
pub const EXPLANATION: &str = "17-explanation";
pub const FRONTIER: &str = "18-frontier";

/// Each chart's file name; `None` where the run has nothing for it. The first three names are the Go brixbench's.
pub fn of_run(run: &Run) -> Vec<(String, Option<Chart>)> {
    let usual = [
        (OVERVIEW, by_case::overview(run)),
        ("02-ttft-latency", by_case::percentiles(run, Latency::Ttft, "Time to first token")),
        ("03-tpot-latency", by_case::percentiles(run, Latency::Tpot, "Time per output token")),
        ("04-itl-latency", by_case::percentiles(run, Latency::Itl, "Inter-token latency")),
        ("05-e2el-latency", by_case::percentiles(run, Latency::E2el, "End-to-end latency")),
        ("06-latency-distributions", by_case::distributions(run)),
        ("07-latency-over-time", over_time::latency(run)),
        ("08-load-over-time", over_time::load(run)),
        ("09-engines-over-time", engines::chart(run)),
        (SWEEP, sweep::chart(run)),
        (COMPARISONS, verdicts::comparisons(run)),
        ("12-requests-per-pod", by_case::requests_per_pod(run)),
        ("13-cases-over-time", over_time::case_by_case(run)),
        (REPLICAS, over_time::replicas(run)),
        ("15-classes-over-time", over_time::classes(run)),
        ("16-by-turn", by_turn::chart(run)),
        (EXPLANATION, verdicts::explanation(run)),
        (FRONTIER, frontier::chart(run)),
        ("19-gpus-over-time", gpus::chart(run)),
    ];
    let studies = run
        .studies
        .iter()
        .flat_map(|study| of_study(study).into_iter().zip([studies::pareto(run, study), studies::effects(study)]));
    usual.into_iter().map(|(name, chart)| (name.into(), chart)).chain(studies).collect()
}

/// Gives the file names of a study's two charts.
pub fn of_study(study: &Study) -> [String; 2] {
    ["20-cost-against-latency", "21-effects"].map(|chart| format!("{chart}-{}", files::slug(&study.name)))
}
