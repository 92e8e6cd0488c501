//! Warnings that bend a run's figures, and what they mean for a verdict when only one arm has them.

use brixbench_model::{
    Arms, CaseResult, Latency, Metric, MetricVerdict, Outcome, Verdict, Warning, display, samples, split_class,
};

use super::{Arm, Comparison};

/// One run had more of a distortion than another if its extent is this many times as large, and a point more.
const MORE: f64 = 1.25;
/// How long Linux delays an acknowledgement.
const DELAYED_ACK_MS: f64 = 40.0;

/// What one warning does to one metric of a run.
struct Distortion<'a> {
    warning: &'a Warning,
    looks_worse: bool,
    /// It compares two runs that have the same warning. For most it is the share of the load that was affected.
    extent: f64,
    /// The most by which it can have moved the metric, in the metric's unit.
    reach: f64,
}

impl<'a> Distortion<'a> {
    fn of(warning: &'a Warning, run: &CaseResult, key: &str) -> Option<Self> {
        let (class, name) = split_class(key);
        let new = |looks_worse, extent, reach: Option<f64>| {
            Some(Self { warning, looks_worse, extent, reach: reach.unwrap_or(f64::INFINITY) })
        };
        let (statistic, latency) = match (warning, Metric::named(name)) {
            (Warning::Gpu(trouble), _) => return new(true, trouble.share(), None),
            (Warning::OfClass(own, inner), _) if class == Some(own) => {
                return Self::of(inner, run, key).map(|distortion| Self { warning, ..distortion });
            }
            // A busy machine causes such warnings in a simulation, whose times are not measurements.
            (_, Some(Metric::Latency(statistic, latency))) if !run.simulated => (statistic, latency),
            _ => return None,
        };
        let value = |metric: Metric| run.metrics.named(&format!("{}{metric}", &key[..key.len() - name.len()]));
        let of = |latency| value(Metric::Latency(statistic, latency));
        let share = |requests: f64| requests / value(Metric::Completed).unwrap_or(requests);
        let wait_ms = || Some(of(Latency::TtftFromSchedule)? - of(Latency::Ttft)?);
        match (warning, latency) {
            (Warning::ClientLag { lag_ms, .. }, Latency::Ttft | Latency::E2el) => {
                new(true, *lag_ms, of(Latency::ClientLag).or(Some(*lag_ms)))
            }
            (Warning::HeldFirstTokens { requests }, Latency::Ttft) => new(true, share(*requests), Some(DELAYED_ACK_MS)),
            (Warning::HeldFirstTokens { requests }, Latency::Tpot) => {
                let tokens = value(Metric::TotalOutputTokens).zip(value(Metric::Completed)).map(|(all, n)| all / n);
                new(false, share(*requests), tokens.map(|tokens| DELAYED_ACK_MS / (tokens - 1.0).max(1.0)))
            }
            (Warning::HeldByCap { requests }, Latency::Ttft | Latency::E2el) => new(false, share(*requests), wait_ms()),
            (Warning::SentLate { achieved, offered }, Latency::Ttft | Latency::E2el) => {
                new(false, 1.0 - achieved / offered, wait_ms())
            }
            (Warning::LargeChunks { tpot_error: Some(error), .. }, Latency::Tpot) => {
                new(false, *error, of(Latency::Tpot).filter(|_| *error < 1.0).map(|ms| ms * error / (1.0 - error)))
            }
            (Warning::Buffered { requests, .. }, Latency::Tpot | Latency::Itl) => new(false, share(*requests), None),
            _ => None,
        }
    }

    fn all(run: &'a CaseResult, key: &'a str) -> impl Iterator<Item = Self> {
        run.metrics.findings().warnings.iter().filter_map(move |warning| Self::of(warning, run, key))
    }
}

/// Names a distortion that these runs have more of than the `others`. What both have alike is their usual state.
fn excess(
    runs: &[CaseResult],
    others: &[CaseResult],
    key: &str,
    counts: impl Fn(&Distortion) -> bool,
) -> Option<String> {
    let extent = |runs: &[CaseResult], kind: &Warning| {
        let alike = runs.iter().flat_map(|run| Distortion::all(run, key)).filter(|it| it.warning.is_like(kind));
        alike.map(|it| it.extent).sum::<f64>() / runs.len().max(1) as f64
    };
    let is_excess = |it: &Distortion| match extent(others, it.warning) {
        0.0 => true,
        usual => extent(runs, it.warning) > MORE * usual + 0.01,
    };
    runs.iter().find_map(|run| {
        let found = Distortion::all(run, key).find(|it| counts(it) && is_excess(it))?;
        Some(format!("in {}, {}", run.testcase, found.warning))
    })
}

/// Names trouble on a GPU that these runs had more of than the `others`.
pub(super) fn excess_trouble(runs: &[CaseResult], others: &[CaseResult]) -> Option<String> {
    excess(runs, others, "", |_| true)
}

/// Names a distortion that could have carried these runs across a threshold, and so to the verdict's outcome.
pub(super) fn doubt(verdict: &Verdict, runs: Arms<&[CaseResult]>) -> Option<String> {
    let is_regression = verdict.outcome == Outcome::Regression;
    let of_gate = |gate: &MetricVerdict| {
        // Only latencies have a distortion whose reach is known, and for them lower is better.
        let limit = gate.baseline.map(|baseline| baseline * (1.0 + gate.threshold_pct / 100.0));
        let margin = gate.candidate.zip(limit).map_or(0.0, |(value, limit)| (value - limit).abs());
        let counts = |looks_worse| move |it: &Distortion| it.looks_worse == looks_worse && it.reach >= margin;
        excess(runs.candidate, runs.baseline, &gate.metric, counts(is_regression))
            .or_else(|| excess(runs.baseline, runs.candidate, &gate.metric, counts(!is_regression)))
    };
    let mut doubts = verdict.metrics.iter().filter(|gate| gate.outcome == verdict.outcome).map(of_gate);
    match verdict.outcome {
        Outcome::Pass => doubts.find_map(|doubt| doubt).map(|doubt| format!("a regression could be hidden: {doubt}")),
        // One regression beyond doubt is enough. New failures are a regression without any gate.
        Outcome::Regression => doubts
            .reduce(Option::and)
            .unwrap_or_else(|| excess_trouble(runs.candidate, runs.baseline))
            .map(|doubt| format!("the regression could have another cause: {doubt}")),
        Outcome::Inconclusive | Outcome::Invalid => None,
    }
}

impl Comparison {
    /// The verdict has to hold without the pairs that are in doubt.
    pub(super) fn heed_distortions(&self, verdict: &mut Verdict) {
        let pairs = samples(&self.baseline.runs).zip(samples(&self.candidate.runs));
        let pairs = pairs.map(|(baseline, candidate)| Arms { baseline, candidate });
        let (doubts, sound): (Vec<_>, Vec<_>) =
            pairs.map(|pair| (doubt(verdict, pair), pair)).partition(|(doubt, _)| doubt.is_some());
        let Some((Some(reason), _)) = doubts.first() else { return };
        let (baseline, candidate): (Vec<_>, Vec<_>) = sound.iter().map(|(_, it)| (it.baseline, it.candidate)).unzip();
        let without = Self {
            baseline: Arm { name: self.baseline.name.clone(), runs: baseline.concat() },
            candidate: Arm { name: self.candidate.name.clone(), runs: candidate.concat() },
            looks: sound.len().min(*self.looks.start())..=*self.looks.end(),
            ..self.clone()
        };
        if !sound.is_empty() && without.judge().outcome == verdict.outcome {
            let left_out = display::count(doubts.len(), "pair");
            return verdict
                .notes
                .push(format!("the verdict also holds without the {left_out} whose arms' warnings differ"));
        }
        (verdict.outcome, verdict.explanation) = (Outcome::Invalid, None);
        verdict.reason.clone_from(reason);
        // What came in every pair will not go away by itself.
        verdict.needs_another_pair = verdict.pairs < *self.looks.end() && (verdict.pairs == 1 || !sound.is_empty());
    }
}
