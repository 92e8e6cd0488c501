//! A verdict in words, and the tables behind its explanation.

use brixbench_model::display::{capitalized, share, size};
use brixbench_model::{Arms, CacheUse, Change, Explanation, MetricVerdict, Outcome, Split, Verdict, in_words};

use crate::format;
use crate::grid::{Cell, Grid};

/// Says who won and by how much, and what was ruled out. It has no full stop.
pub fn headline(verdict: &Verdict) -> String {
    let (candidate, ruled_out) = (&verdict.candidate, verdict.ruled_out());
    let baseline = match &verdict.history {
        Some(_) => "its earlier runs",
        // Two runs of one scenario have the same cases.
        None if verdict.baseline == *candidate => "its baseline",
        None => &verdict.baseline,
    };
    // A lone metric that is better is plainly no worse.
    let is_news = |_: &&String| !matches!(&verdict.metrics[..], [only] if only.improved);
    let and_ruled_out =
        ruled_out.as_ref().filter(is_news).map(|sentence| format!(", and {sentence}")).unwrap_or_default();
    match (verdict.outcome, furthest(verdict, true), furthest(verdict, false)) {
        (Outcome::Invalid, ..) => format!("Invalid: {candidate} cannot be judged against {baseline}"),
        (Outcome::Regression, _, None) => format!("Regression: {candidate} fails where {baseline} does not"),
        (Outcome::Regression, gain, Some(loss)) => {
            let though = gain.map(|gain| format!(", though its {}", change(gain))).unwrap_or_default();
            format!("Regression: against {baseline}, {candidate}'s {}{though}", change(loss))
        }
        (Outcome::Inconclusive, gain, _) => {
            let gain = gain.map(|gain| format!("its {}, and ", change(gain))).unwrap_or_default();
            let known = ruled_out
                .map_or("nothing is ruled out yet".into(), |it| format!("{it}, but smaller losses are not ruled out"));
            format!("Inconclusive for {candidate} against {baseline}: {gain}{known}")
        }
        (Outcome::Pass, Some(gain), None) => {
            format!("{candidate} beats {baseline}: its {}{and_ruled_out}", change(gain))
        }
        (Outcome::Pass, Some(gain), Some(loss)) => format!(
            "A trade: against {baseline}, {candidate}'s {} and its {}{and_ruled_out}",
            change(gain),
            change(loss)
        ),
        (Outcome::Pass, None, Some(loss)) => {
            format!("Against {baseline}, {candidate}'s {}{and_ruled_out}", change(loss))
        }
        (Outcome::Pass, None, None) => {
            let known = ruled_out.unwrap_or("no metric is past its threshold".into());
            format!("{} ({candidate} against {baseline})", capitalized(&known))
        }
    }
}

/// How far its best metric gained, for ranking candidates.
pub fn gain(verdict: &Verdict) -> f64 {
    furthest(verdict, true).map_or(0.0, distance)
}

pub fn with_cause(verdict: &Verdict) -> Option<&Explanation> {
    verdict.explanation.as_ref().filter(|explanation| explanation.cause.is_some())
}

pub fn sentences(verdict: &Verdict) -> &[String] {
    verdict.explanation.as_ref().map_or(&[], |explanation| &explanation.sentences)
}

/// The gate that moved furthest for the better, or for the worse. One past its threshold comes first.
fn furthest(verdict: &Verdict, is_better: bool) -> Option<&MetricVerdict> {
    let rank = |gate: &MetricVerdict| (gate.outcome == Outcome::Regression, distance(gate));
    let moved = verdict.metrics.iter().filter(|gate| gate.has_moved() && gate.is_better() == is_better);
    moved.reduce(|best, next| if rank(next) > rank(best) { next } else { best })
}

/// A halving is as far as a doubling. It is rounded, so that of equal gates the first is named.
fn distance(gate: &MetricVerdict) -> f64 {
    gate.change_pct.map_or(f64::INFINITY, |pct| (1e6 * (pct / 100.0).ln_1p().abs()).round())
}

/// Such as `median TTFT is 64% lower`.
fn change(gate: &MetricVerdict) -> String {
    let amount = match gate.change_pct {
        Some(points) if gate.in_points => {
            format!("{} {}", gate.amount(size(points)), if points < 0.0 { "lower" } else { "higher" })
        }
        Some(pct) if pct >= 200.0 => format!("{} times as high", size(1.0 + pct / 100.0)),
        Some(pct) => format!("{}% {}", size(pct), if pct < 0.0 { "lower" } else { "higher" }),
        None => "no longer 0".into(),
    };
    format!("{} is {amount}", in_words(&gate.metric))
}

/// A split's rows: the whole, and then its parts.
pub fn rows(split: &Split) -> impl Iterator<Item = (String, Change)> {
    let parts = split.parts.iter().map(|part| (part.part.to_string(), part.change));
    [(capitalized(&in_words(&split.metric)), split.change)].into_iter().chain(parts)
}

/// It has no rows where the engines said nothing.
pub fn parts<'a>(splits: impl IntoIterator<Item = &'a Split>) -> Grid {
    let row = |(position, (name, change)): (usize, (String, Change))| {
        let points = |points: Option<f64>| Cell::shown(points, |points| format!("{points:+.1}"));
        vec![
            Cell::text(if position == 0 { name } else { format!("\u{2003}{name}") }),
            Cell::shown(Some(change.baseline_ms), format::milliseconds),
            Cell::shown(Some(change.candidate_ms), format::milliseconds),
            points(Some(change.points)),
            points(change.lower_points),
            points(change.upper_points),
        ]
    };
    let divided = splits.into_iter().filter(|split| split.parts.len() > 1);
    let columns = ["Time", "Baseline ms", "Candidate ms", "Change in points", "Lower", "Upper"];
    Grid::new(&columns, divided.flat_map(|split| rows(split).enumerate().map(row)))
}

/// The cache, and the balance between pods.
pub fn shares(explanation: &Explanation) -> Grid {
    let of_cache = |kind: fn(CacheUse) -> Option<f64>| explanation.cache?.both(kind);
    let all = [
        ("Prompt tokens found in the cache", of_cache(|cache| Some(cache.cached))),
        ("Missed: new, so unavoidable", of_cache(|cache| cache.unavoidable)),
        ("Missed: sent to the wrong pod", of_cache(|cache| cache.wrong_pod)),
        ("Missed: evicted, or never kept", of_cache(|cache| cache.evicted)),
        ("Requests on the busiest pod", explanation.busiest_pod_share),
    ];
    let row = |(name, shares): (&str, Option<Arms<f64>>)| {
        let Arms { baseline, candidate } = shares?.map(|value| Cell::shown(Some(value), share));
        Some(vec![Cell::text(name), baseline, candidate])
    };
    Grid::new(&["Share", "Baseline", "Candidate"], all.into_iter().filter_map(row))
}
