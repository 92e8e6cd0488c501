//! The ranking of a study's points.

use brixbench_model::display::capitalized;
use brixbench_model::{CaseResult, Latency, Metric, Ranked, Study, in_words, short_key};
use serde_json::Value;

use crate::grid::{Cell, Grid, Tone};
use crate::run::Run;

/// This many points are shown before the rest is folded away.
pub const SHOWN: usize = 10;

pub fn result<'a>(run: &'a Run, point: &Ranked) -> Option<&'a CaseResult> {
    run.trials.iter().find(|trial| trial.testcase == point.run)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Such as `64, fp8`.
pub fn label(point: &Ranked) -> String {
    point.values.values().map(text).collect::<Vec<_>>().join(", ")
}

/// It has the first `most` points, and the baseline.
pub fn ranking(run: &Run, study: &Study, most: usize) -> Grid {
    let has_loads = study.ranking.iter().any(|point| point.load.is_some());
    let latencies = [(Latency::Ttft.p99(), "TTFT p99 ms"), (Latency::Tpot.median(), "TPOT p50 ms")];
    let row = |(rank, point): (usize, &Ranked)| {
        let (status, tone) = match (&point.error, point.meets_slo) {
            (Some(_), _) => ("failed", Tone::Bad),
            (None, false) => ("misses the SLO", Tone::Unsure),
            _ if study.confirmed && study.winner.as_ref() == Some(&point.values) => ("winner", Tone::Good),
            _ if point.short => ("short trial", Tone::Plain),
            _ => ("", Tone::Plain),
        };
        let status = [(point.values == study.baseline).then_some("baseline"), Some(status).filter(|it| !it.is_empty())];
        let status = Cell::text(status.into_iter().flatten().collect::<Vec<_>>().join(", ")).toned(tone);
        let metric =
            |(metric, _): (Metric, _)| Cell::number(result(run, point).and_then(|result| result.metric(metric)));
        let words =
            [Cell::text(rank), status].into_iter().chain(point.values.values().map(|value| Cell::text(text(value))));
        let numbers = [Cell::number(point.goal)].into_iter().chain(has_loads.then(|| Cell::number(point.load)));
        words.chain(numbers).chain(latencies.map(metric)).collect()
    };
    let goal = capitalized(&in_words(&study.goal));
    let keys = ["Rank", "Status"].into_iter().chain(study.baseline.keys().map(|key| short_key(key)));
    let columns: Vec<_> =
        keys.chain([&*goal]).chain(has_loads.then_some("Load")).chain(latencies.map(|it| it.1)).collect();
    let shown = (1..).zip(&study.ranking).filter(|(rank, point)| *rank <= most || point.values == study.baseline);
    Grid::new(&columns, shown.map(row))
}

pub fn failures(study: &Study) -> Grid {
    let row = |point: &Ranked| Some(vec![Cell::text(&point.case), Cell::text(point.error.as_ref()?)]);
    Grid::new(&["Point", "Cause"], study.ranking.iter().filter_map(row))
}
