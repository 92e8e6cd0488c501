//! The table of a run's cases: one row for each, with its repeats as a range.

use brixbench_model::{Latency, Metric};

use crate::grid::{Cell, Grid, Tone};
use crate::run::{Arm, Case, Run};

/// What to show of each run. A column is left out where no row has it.
#[derive(Clone, Copy)]
pub enum Column {
    Number(Metric, &'static str),
    /// A share between 0 and 1, shown in percent.
    Percent(Metric, &'static str),
    Cached,
}

pub const COLUMNS: [Column; 18] = [
    Column::Number(Metric::Completed, "Done"),
    Column::Number(Metric::Failed, "Errors"),
    Column::Number(Metric::RequestsLost, "Lost"),
    Column::Number(Metric::RecoveryS, "Recovery s"),
    Column::Number(Metric::Cancelled, "Cancelled"),
    Column::Percent(Metric::InvalidReplyShare, "Invalid replies %"),
    Column::Number(Metric::RequestThroughput, "Req/s"),
    Column::Number(Metric::InputSequenceThroughput, "Inputs/s"),
    Column::Number(Metric::RequestGoodput, "Goodput"),
    Column::Number(Metric::OutputThroughput, "Out tok/s"),
    Column::Number(Latency::Ttft.median(), "TTFT p50 ms"),
    Column::Number(Latency::Ttft.p99(), "TTFT p99 ms"),
    Column::Number(Latency::Tpot.median(), "TPOT p50 ms"),
    Column::Number(Latency::E2el.median(), "E2EL p50 ms"),
    Column::Percent(Metric::SloAttainment, "In SLO %"),
    Column::Cached,
    Column::Percent(Metric::ProbeAccuracy, "Right answers %"),
    Column::Number(Metric::CostPerMillionOutputTokens, "$/M out"),
];

const ENGINE_COLUMNS: [Column; 16] = [
    Column::Number(Metric::ServerMeanTtftMs, "TTFT ms"),
    Column::Number(Metric::ServerMeanQueueMs, "Queue ms"),
    Column::Number(Metric::ServerMeanPrefillMs, "Prefill ms"),
    Column::Number(Metric::ServerMeanKvTransferMs, "KV transfer ms"),
    Column::Number(Metric::ServerMeanDecodeMs, "Decode ms"),
    Column::Percent(Metric::ServerCachedTokenShare, "Cache hits %"),
    Column::Percent(Metric::ServerImageCacheHitShare, "Image cache hits %"),
    Column::Number(Metric::ServerPreemptions, "Preempted"),
    Column::Number(Metric::KvTransferGbPerS, "Transfer GB/s"),
    Column::Number(Metric::KvTransferFailures, "Failed transfers"),
    Column::Number(Metric::SpecDecodeAcceptanceRate, "Drafts accepted %"),
    Column::Number(Metric::SpecDecodeAcceptanceLength, "Tokens a draft"),
    Column::Number(Metric::AvgUtilPct, "GPU busy %"),
    Column::Percent(Metric::GpuThrottledShare, "GPU throttled %"),
    Column::Percent(Metric::CpuThrottledShare, "CPU throttled %"),
    Column::Percent(Metric::CpuStealShare, "CPU steal %"),
];

impl Column {
    fn title(self) -> &'static str {
        match self {
            Self::Number(_, title) | Self::Percent(_, title) => title,
            Self::Cached => "Cached %",
        }
    }

    fn of(self, case: &Case) -> Option<f64> {
        match self {
            Self::Number(metric, _) => case.metric(metric),
            Self::Percent(metric, _) => Some(100.0 * case.metric(metric)?),
            Self::Cached => Some(100.0 * case.result.metrics.cached_share()?),
        }
    }
}

pub fn grid(run: &Run) -> Grid {
    of_arms(&run.arms(), &COLUMNS, Some(("Status", status)))
}

/// The steps of the capacity searches.
pub fn steps(run: &Run) -> Grid {
    let with_load = |step: &Arm| {
        let load = step.first.result.sweep.iter().flat_map(|point| &point.values);
        let (load, status): (String, _) =
            (load.map(|(flag, value)| format!("{flag} {value}: ")).collect(), status(step));
        Cell { text: load + &status.text, ..status }
    };
    of_arms(&Arm::group(&run.steps), &COLUMNS, Some(("Step", with_load)))
}

pub fn engines(run: &Run) -> Grid {
    of_arms(&run.arms(), &ENGINE_COLUMNS, None)
}

/// A column of words, by its title.
pub type Remark = (&'static str, fn(&Arm) -> Cell);

/// It has no rows where there is neither a metric nor a remark to show.
pub fn of_arms(arms: &[Arm], columns: &[Column], remark: Option<Remark>) -> Grid {
    let is_known = |column: &Column| arms.iter().any(|arm| arm.span(|run| column.of(run)).is_some());
    let columns: Vec<_> = columns.iter().copied().filter(is_known).collect();
    let row = |arm: &Arm| {
        let numbers = columns.iter().map(|column| Cell::span(arm.span(|run| column.of(run))));
        // Only a status says that a case was simulated.
        let name = if remark.is_some() { Cell::text(&arm.first.result.testcase) } else { Cell::text(&arm.first.label) };
        [name].into_iter().chain(remark.map(|(_, cell)| cell(arm))).chain(numbers).collect()
    };
    let titles = ["Case"].into_iter().chain(remark.map(|(title, _)| title)).chain(columns.iter().map(|it| it.title()));
    Grid::new(&titles.collect::<Vec<_>>(), arms.iter().filter(|_| remark.is_some() || !columns.is_empty()).map(row))
}

fn status(arm: &Arm) -> Cell {
    let (result, runs) = (&arm.first.result, arm.runs.len());
    let (words, tone) = match (arm.failures(), runs) {
        (0, _) if arm.runs.iter().any(|run| run.is_running) => ("running".into(), Tone::Unsure),
        (0, 1) if result.metrics.misses_slo() => ("over SLO".into(), Tone::Unsure),
        (0, 1) => ("passed".into(), Tone::Good),
        (0, _) => (format!("passed ×{runs}"), Tone::Good),
        (_, 1) => ("FAILED".into(), Tone::Bad),
        (failed, _) => (format!("FAILED {failed} of {runs}"), Tone::Bad),
    };
    Cell::text(if result.simulated { format!("{words} (simulated)") } else { words }).toned(tone)
}
