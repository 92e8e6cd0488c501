//! A mean latency as parts that add up. Only means do; percentiles do not.

use brixbench_model::{
    Arms, CaseResult, Change, Direction, Latency, Metric, MetricVerdict, Part, PartChange, Split, samples,
};
use statrs::statistics::Statistics;

use super::{Runs, mean};
use crate::spread::Spread;
use crate::verdict::bounds::RISK;

/// Under this, in percent, a mean has not moved.
const LEAST_POINTS: f64 = 1.0;
/// Nobody asked about a mean that no gate follows, so it takes more to be named.
const LEAST_UNGATED_POINTS: f64 = 10.0;
/// A part that leads in each of this many pairs leads, however much its size varies.
const STEADY_PAIRS: usize = 3;
/// The clocks of the client and the engines may leave a part this far under 0, as a share of the whole.
const TOLERANCE: f64 = 0.05;

/// A series holds each sample's milliseconds.
type Series = Arms<Vec<f64>>;

pub struct Parts {
    latency: Latency,
    whole: Series,
    parts: Vec<(Part, Series)>,
    /// The engines' times fit within the client's. Otherwise they are not of the same requests, and no part is known.
    pub is_balanced: bool,
}

impl Parts {
    /// A metric of the engines counts only if every run of both arms has it.
    pub fn of(runs: Runs, latency: Latency) -> Option<Self> {
        let series = |ms: &dyn Fn(&CaseResult) -> Option<f64>| {
            runs.both(|arm| samples(arm).map(|loads| mean(loads, ms)).collect::<Option<Vec<_>>>())
        };
        let of_metric = |metric: Metric| series(&|run| run.metric(metric));
        let whole = of_metric(latency.mean()).filter(|whole| whole.baseline.iter().all(|ms| *ms > 0.0))?;
        let mut parts = Vec::new();
        let mut add = |part: Part, series: Option<Series>| parts.extend(series.map(|series| (part, series)));

        let is_whole_stay = if latency == Latency::Tpot {
            // The engines give a request's whole decode time, so TPOT is divided as the time after the first token is.
            let decode = series(&|run| {
                let streaming = run.metric(Latency::E2el.mean())? - run.metric(Latency::Ttft.mean())?;
                let share = run.metric(Metric::ServerMeanDecodeMs)? / streaming;
                Some(share * run.metric(latency.mean())?).filter(|_| streaming > 0.0)
            });
            let is_known = decode.is_some();
            add(Part::Decode, decode);
            is_known
        } else {
            let (queue, prefill) = (of_metric(Metric::ServerMeanQueueMs), of_metric(Metric::ServerMeanPrefillMs));
            // Engines have a queue time without a transfer time only where they are not disaggregated.
            let none = |run: &CaseResult| run.metric(Metric::ServerMeanQueueMs).map(|_| 0.0);
            let transfer = series(&|run| run.metric(Metric::ServerMeanKvTransferMs).or(none(run)));
            let transfer = transfer.filter(|ms| ms.baseline.iter().chain(&ms.candidate).any(|ms| *ms > 0.0));
            let rest = of_metric(Metric::ServerMeanTtftMs)
                .map(|all| without(all, [&queue, &prefill, &transfer].into_iter().flatten()));
            let decode = of_metric(Metric::ServerMeanDecodeMs).filter(|_| latency == Latency::E2el);
            let is_known = rest.is_some() && (latency == Latency::Ttft || decode.is_some());
            add(Part::Queue, queue);
            add(Part::Prefill, prefill);
            add(Part::KvTransfer, transfer);
            add(Part::Decode, decode);
            // Rounding alone leaves something.
            add(Part::Engine, rest.filter(|ms| ms.baseline.iter().chain(&ms.candidate).any(|ms| ms.abs() > 1e-6)));
            is_known
        };
        let left = without(whole.clone(), parts.iter().map(|(_, series)| series));
        parts.push((if is_whole_stay { Part::Outside } else { Part::Unknown }, left));
        let fits = |part: &Vec<f64>, whole: &Vec<f64>| part.mean() >= -TOLERANCE * whole.mean();
        let is_balanced =
            parts.iter().all(|(_, it)| fits(&it.baseline, &whole.baseline) && fits(&it.candidate, &whole.candidate));
        if !is_balanced {
            parts = vec![(Part::Unknown, whole.clone())];
        }
        Some(Self { latency, whole, parts, is_balanced })
    }

    pub fn split(&self) -> Split {
        let parts = self.parts.iter().map(|(part, series)| PartChange { part: *part, change: self.change(series) });
        Split { metric: self.latency.mean().to_string(), change: self.change(&self.whole), parts: parts.collect() }
    }

    /// Tells whether the mean got worse with a gate that did, or better with one that did.
    pub fn went_the_way_of(&self, gate: &MetricVerdict) -> bool {
        // A rise from 0 has no percentage.
        let has_risen = gate.change_pct.is_none_or(|pct| pct > 0.0);
        let way = if has_risen == (gate.direction == Direction::LowerIsBetter) { 1.0 } else { -1.0 };
        way * self.change(&self.whole).points >= LEAST_POINTS
    }

    /// Tells whether the mean moved so far that it is worth explaining although no gate did.
    pub fn has_moved_far(&self) -> bool {
        self.change(&self.whole).points.abs() >= LEAST_UNGATED_POINTS
    }

    pub fn points_of(&self, wanted: Part) -> Option<f64> {
        self.parts.iter().find(|(part, _)| *part == wanted).map(|(_, series)| self.change(series).points)
    }

    /// Gives the part that moved furthest the way of the whole, unless noise could have put it there.
    pub fn leading(&self) -> Option<Part> {
        let way = self.change(&self.whole).points.signum();
        let furthest = |size: &dyn Fn(&Series) -> f64| {
            self.parts.iter().max_by(|(_, a), (_, b)| (way * size(a)).total_cmp(&(way * size(b))))
        };
        let (part, series) = furthest(&|series| self.change(series).points)?;
        let Change { lower_points, upper_points, .. } = self.change(series);
        let is_sure = lower_points.zip(upper_points).is_none_or(|(lower, upper)| lower * upper > 0.0);
        let pairs = self.whole.baseline.len();
        let leads_in = |pair: usize| {
            let rise = |series: &Series| series.candidate[pair] - series.baseline[pair];
            way * rise(series) > 0.0 && furthest(&rise).is_some_and(|(first, _)| first == part)
        };
        (is_sure || (pairs >= STEADY_PAIRS && (0..pairs).all(leads_in))).then_some(*part)
    }

    fn change(&self, Arms { baseline, candidate }: &Series) -> Change {
        let whole_ms = self.whole.baseline.iter().mean();
        let points: Vec<_> = baseline.iter().zip(candidate).map(|(old, new)| 100.0 * (new - old) / whole_ms).collect();
        let (lower_points, upper_points) = around_mean(&points, RISK).unzip();
        Change {
            baseline_ms: baseline.mean(),
            candidate_ms: candidate.mean(),
            points: points.mean(),
            lower_points,
            upper_points,
        }
    }
}

/// Gives the one-sided bounds on a mean, each at that risk. One value has none.
fn around_mean(values: &[f64], risk: f64) -> Option<(f64, f64)> {
    let degrees_of_freedom = values.len().checked_sub(1).filter(|degrees| *degrees > 0)?;
    let margin = Spread { deviation: values.std_dev(), degrees_of_freedom }.margin(risk) / (values.len() as f64).sqrt();
    Some((values.mean() - margin, values.mean() + margin))
}

fn without<'a>(mut whole: Series, parts: impl Iterator<Item = &'a Series>) -> Series {
    for part in parts {
        let taken = part.baseline.iter().chain(&part.candidate);
        whole.baseline.iter_mut().chain(&mut whole.candidate).zip(taken).for_each(|(left, ms)| *left -= ms);
    }
    whole
}
