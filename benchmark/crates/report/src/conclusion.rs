//! What a run amounts to, in a headline and its reasons.

use brixbench_model::{Grade, Metric, Outcome};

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
        let mut verdicts: Vec<_> = run.verdicts.iter().collect();
        verdicts.sort_by_key(|verdict| std::cmp::Reverse(verdict.outcome));
        let failed: Vec<_> = run.cases.iter().map(|case| &case.result).filter(|result| result.has_failed()).collect();
        let unfinished = run.unfinished_tests();
        let all_cases = format::count(run.cases.len(), "case");

        let (tone, headline) = match run.grade() {
            Some(Grade::Regression) => (Tone::Bad, "Regression".into()),
            Some(Grade::Failed | Grade::RepeatFailed) => {
                (Tone::Bad, format!("Failed: {} of {all_cases}", failed.len()))
            }
            Some(Grade::Invalid) => (Tone::Bad, "Invalid".into()),
            Some(Grade::Unfinished) => (Tone::Unsure, "Incomplete".into()),
            Some(Grade::Inconclusive | Grade::InconclusiveAllowed) => (Tone::Unsure, "Inconclusive".into()),
            Some(Grade::Passed) if verdicts.is_empty() => (Tone::Good, format!("Passed: {all_cases}")),
            Some(Grade::Passed) => (Tone::Good, "Passed: no regression".into()),
            None => (Tone::Unsure, "No case has a result".into()),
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
            let rate = case.metric(Metric::CapacityRequestRate)?;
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
