//! Charts with a row for each case, which stands for its repeats too.

use brixbench_model::{Latency, Metric, Statistic};
use brixbench_stats::timeslices::{Distribution, Latencies};

use crate::chart::Chart;
use crate::chart::rows::{Mark, Row, RowChart};
use crate::format;
use crate::run::{Arm, Case, Run};

pub fn row(case: &Case, marks: Vec<Option<Mark>>) -> Row {
    Row { label: case.label.clone(), style: case.style, has_failed: case.has_failed(), marks, remark: String::new() }
}

fn arm_row(arm: &Arm, marks: Vec<Option<Mark>>) -> Row {
    Row { has_failed: arm.failures() == arm.runs.len(), ..row(arm.first, marks) }
}

/// Adds `of_repeats` to a note where the run has repeats.
fn note(run: &Run, always: &str, of_repeats: &str) -> String {
    format!("{always}{}", if run.has_repeats() { of_repeats } else { "" })
}

const WHISKERS: &str = " A bar is the geometric mean of a case's repeats, and its whisker their range.";

/// Takes each panel's metric and title.
fn bars(run: &Run, panels: Vec<(Metric, String)>, panels_share_a_scale: bool) -> RowChart {
    let marks = |arm: &Arm| panels.iter().map(|(key, ..)| arm.span(|run| run.metric(*key)).map(Mark::Bar)).collect();
    let rows = run.arms().iter().map(|arm| arm_row(arm, marks(arm))).collect();
    let panels = panels.into_iter().map(|(metric, title)| (title, metric.unit().symbol())).collect();
    RowChart { panels, panels_share_a_scale, rows }.without_empty_panels()
}

/// Drawn even where every case failed, so that a run always has a chart.
pub fn overview(run: &Run) -> Option<Chart> {
    let panels = [
        (Metric::RequestThroughput, "Requests"),
        (Metric::OutputThroughput, "Output"),
        (Latency::Ttft.mean(), "Mean TTFT"),
        (Latency::Tpot.mean(), "Mean TPOT"),
    ];
    let plot = bars(run, panels.map(|(metric, title)| (metric, title.into())).into(), false);
    let reading = "Successful requests over the whole run. Higher throughput and lower latency are better.";
    Chart::rows("Throughput and mean latency", &note(run, reading, WHISKERS), plot)
}

pub fn percentiles(run: &Run, latency: Latency, title: &str) -> Option<Chart> {
    let tail = run.tail_percentiles(latency);
    let highest = tail[tail.len().saturating_sub(2)..].iter();
    let mut panels = vec![(latency.mean(), "Mean".into()), (latency.median(), "Median".into())];
    panels.extend(
        highest.map(|&percent| (Metric::Latency(Statistic::Percentile(percent), latency), format!("p{percent}"))),
    );
    panels.retain(|(metric, _)| run.cases.iter().any(|case| case.metric(*metric).is_some()));
    if panels.is_empty() {
        return None;
    }
    let note = note(run, "Successful requests; lower is better. The panels share one scale.", WHISKERS);
    Chart::rows(&format!("{title} ({})", latency.name().to_uppercase()), &note, bars(run, panels, true))
}

pub fn distributions(run: &Run) -> Option<Chart> {
    const READING: &str = "The box spans p25 to p75, with the median in black. The line runs from p1 to p99 and is \
                           thick up to p95. The dot is the maximum.";
    let spread = |arm: &Arm, latency: fn(&Latencies) -> &Distribution| {
        let at = |value: &dyn Fn(&Distribution) -> Option<f64>| {
            Some(arm.span(|run| value(latency(&run.timeslices.as_ref()?.overall.metrics)))?.average)
        };
        let [p1, p25, p50, p75, p95, p99] = [1.0, 25.0, 50.0, 75.0, 95.0, 99.0].map(|p| at(&|it| it.percentile(p)));
        Some(Mark::Spread([p1?, p25?, p50?, p75?, p95?, p99?, at(&|it| it.max)?]))
    };
    let latencies: [fn(&Latencies) -> &Distribution; 4] =
        [|it| &it.ttft_ms, |it| &it.tpot_ms, |it| &it.itl_ms, |it| &it.e2el_ms];
    let rows: Vec<_> = run.arms().iter().map(|arm| arm_row(arm, latencies.map(|it| spread(arm, it)).into())).collect();
    if rows.iter().flat_map(|row| &row.marks).all(Option::is_none) {
        return None;
    }
    let panels = ["TTFT", "TPOT", "ITL", "E2EL"].map(|title| (title.into(), "ms")).into();
    let plot = RowChart { panels, panels_share_a_scale: false, rows }.without_empty_panels();
    Chart::rows("Latency distributions", &note(run, READING, " Each is the geometric mean of a case's repeats."), plot)
}

/// Pods have other names in each repeat, so it shows the first run.
pub fn requests_per_pod(run: &Run) -> Option<Chart> {
    let shares = |Arm { first: case, .. }: &Arm| {
        let mut counts: Vec<_> = case.result.provenance.requests_per_pod.clone().into_iter().collect();
        counts.sort_by_cached_key(|(pod, _)| format::natural_key(pod));
        let total: f64 = counts.iter().map(|(_, count)| *count as f64).sum();
        let remark = match counts.iter().map(|(_, count)| *count as f64).reduce(f64::max) {
            Some(most) if counts.len() > 1 => {
                format!("{} pods, busiest {:.2}× the mean", counts.len(), most * counts.len() as f64 / total.max(1.0))
            }
            _ => String::new(),
        };
        Row { remark, ..row(case, vec![(!counts.is_empty()).then_some(Mark::Shares(counts))]) }
    };
    if run.cases.iter().all(|case| case.result.provenance.requests_per_pod.len() <= 1) {
        return None;
    }
    let reading = "By the target-pod response header, or else the engines' counters. A pod that served no request does not appear.";
    let plot = RowChart::of_percentages("Share of the case's requests", run.arms().iter().map(shares).collect());
    Chart::rows("Requests per pod", &note(run, reading, " Of a case's first run."), plot)
}
