//! A verdict in words, and the tables behind its explanation.

use brixbench_model::display::{capitalized, share, size};
use brixbench_model::{Arms, CacheUse, Change, Explanation, MetricVerdict, Outcome, Split, Verdict, in_words};

use crate::format;
use crate::grid::{Cell, Grid};

/// Who won, and by how much. It has no full stop.
pub fn headline(verdict: &Verdict) -> String {
    let Verdict { baseline, candidate, .. } = verdict;
    let (gain, loss) = (furthest(verdict, true), furthest(verdict, false));
    if verdict.history.is_some() {
        return against_history(verdict, gain, loss);
    }
    // One pair has no bounds.
    let beats = if verdict.pairs > 1 { "beats" } else { "seems to beat" };
    match (verdict.outcome, gain, loss) {
        (Outcome::Invalid, ..) => format!("Invalid: {candidate} cannot be judged against {baseline}"),
        (Outcome::Regression, None, Some(loss)) => {
            format!("Regression: {baseline} {beats} {candidate}, whose {}", change(loss))
        }
        (Outcome::Regression, Some(gain), Some(loss)) => {
            format!("Regression: against {baseline}, {candidate}'s {}, though its {}", change(loss), change(gain))
        }
        (Outcome::Inconclusive, Some(gain), None) => {
            format!("Inconclusive: against {baseline}, {candidate}'s {}, but other figures are unsettled", change(gain))
        }
        (Outcome::Inconclusive, ..) => {
            format!("Inconclusive: it is unsettled whether {candidate} is worse than {baseline}")
        }
        (_, Some(gain), None) => format!("{candidate} {beats} {baseline}: its {}", change(gain)),
        (_, Some(gain), Some(loss)) => {
            format!("A trade: against {baseline}, {candidate}'s {}, and its {}", change(gain), change(loss))
        }
        (_, None, Some(loss)) => {
            format!("{baseline} {beats} {candidate}, whose {}, within the threshold", change(loss))
        }
        (_, None, None) => format!("No winner: {candidate} is no worse than {baseline}, and not clearly better"),
    }
}

fn against_history(verdict: &Verdict, gain: Option<&MetricVerdict>, loss: Option<&MetricVerdict>) -> String {
    let case = &verdict.candidate;
    match (verdict.outcome, gain, loss) {
        (Outcome::Invalid, ..) => format!("Invalid: {case} cannot be judged against its earlier runs"),
        (Outcome::Regression, _, Some(loss)) => {
            format!("Regression: against its earlier runs, {case}'s {}", change(loss))
        }
        (Outcome::Inconclusive, ..) => format!("Inconclusive: it is unsettled whether {case} is worse than before"),
        (_, Some(gain), _) => format!("{case} is better than before: its {}", change(gain)),
        (_, None, _) => format!("{case} is in line with its earlier runs"),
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
