//! What a run amounts to, in a headline and its reasons.

use brixbench_stats::verdict::Outcome;

use crate::grid::Tone;
use crate::run::Run;
use crate::{cases, format};

pub struct Conclusion {
    pub tone: Tone,
    pub headline: String,
    pub reasons: Vec<String>,
}

pub fn tone(outcome: Outcome) -> Tone {
    match outcome {
        Outcome::Pass => Tone::Good,
        Outcome::Inconclusive => Tone::Unsure,
        Outcome::Invalid | Outcome::Regression => Tone::Bad,
    }
}

impl Conclusion {
    pub fn of(run: &Run) -> Self {
        let mut verdicts: Vec<_> = run.verdicts.comparisons.iter().collect();
        verdicts.sort_by_key(|verdict| std::cmp::Reverse(verdict.outcome));
        let failed: Vec<_> =
            run.cases.iter().map(|case| &case.result).filter(|result| cases::has_failed(result)).collect();
        let unfinished = run.unfinished_tests();
        let all_cases = format::count(run.cases.len(), "case");

        let (tone, headline) = match verdicts.first().map(|verdict| verdict.outcome) {
            Some(Outcome::Regression) => (Tone::Bad, "Regression".into()),
            _ if !failed.is_empty() => (Tone::Bad, format!("Failed: {} of {all_cases}", failed.len())),
            Some(Outcome::Invalid) => (Tone::Bad, "Invalid".into()),
            _ if !unfinished.is_empty() => (Tone::Unsure, "Incomplete".into()),
            _ if run.cases.is_empty() => (Tone::Unsure, "No case has a result".into()),
            Some(Outcome::Inconclusive) => (Tone::Unsure, "Inconclusive".into()),
            Some(Outcome::Pass) => (Tone::Good, "Passed: no regression".into()),
            None => (Tone::Good, format!("Passed: {all_cases}")),
        };

        let judged =
            verdicts.iter().map(|verdict| format!("{} ({}): {}", run.title(verdict), verdict.outcome, verdict.reason));
        let causes = failed.iter().map(|result| {
            format!("{} failed: {}", result.testcase, cases::failure_reason(result).lines().next().unwrap_or_default())
        });
        let mut reasons: Vec<_> = judged.chain(causes).collect();
        if !unfinished.is_empty() {
            reasons.push(format!("The run ended without a result for {}.", unfinished.join(", ")));
        }
        reasons.extend(run.cases.iter().filter_map(|case| {
            let rate = case.metric("capacity_request_rate")?;
            let speedup = case.result.simulation.map_or(1.0, |simulation| simulation.speedup);
            let sped_up = if speedup == 1.0 {
                String::new()
            } else {
                format!(", or {} at {speedup}× speed", format::number(rate))
            };
            Some(format!(
                "{} meets its SLO up to {} requests a second{sped_up}.",
                case.label,
                format::number(rate / speedup)
            ))
        }));
        if reasons.is_empty() && !run.cases.is_empty() {
            reasons
                .push("No case failed. No comparison was judged, so this says nothing about which is faster.".into());
        }
        Self { tone, headline, reasons: reasons.iter().map(|reason| format::one_line(reason)).collect() }
    }
}
