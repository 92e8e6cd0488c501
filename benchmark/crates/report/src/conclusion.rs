//! What a run amounts to, in a headline and its reasons.

use brixbench_model::display::capitalized;
use brixbench_model::{Grade, Latency, Metric, Outcome, Verdict, in_words};

use crate::grid::Tone;
use crate::run::Run;
use crate::{cost, drills, explanation, format};

pub struct Conclusion {
    pub tone: Tone,
    pub headline: String,
    pub reasons: Vec<String>,
}

impl Conclusion {
    pub fn of(run: &Run) -> Self {
        // The gravest first, and among those that pass their test, the greatest gain.
        let gravity =
            |verdict: &Verdict| Some(Grade::of_verdict(verdict, run.metadata.as_ref())).filter(|it| !it.is_pass());
        let gain = |verdict: &Verdict| if verdict.outcome == Outcome::Pass { explanation::gain(verdict) } else { 0.0 };
        let mut verdicts: Vec<_> = run.verdicts.iter().collect();
        verdicts.sort_by(|a, b| {
            gravity(b).cmp(&gravity(a)).then(gain(b).total_cmp(&gain(a))).then(b.outcome.cmp(&a.outcome))
        });
        let failed: Vec<_> = run.tests().filter(|case| case.has_failed()).collect();
        let (unfinished, mut findings) = (run.unfinished_tests(), findings(run));
        let all_cases = format::count(run.arms().len(), "case");

        let is_led_by_a_pass = verdicts.first().is_some_and(|verdict| verdict.outcome == Outcome::Pass);
        let (mut verdicts, mut reasons) = (verdicts.into_iter(), Vec::new());
        let mut of_first_verdict = || {
            let verdict = verdicts.next()?;
            reasons.extend(why(verdict));
            Some(explanation::headline(verdict))
        };
        let (tone, headline) = match run.grade() {
            _ if run.is_running => (Tone::Unsure, Some(still_running(run))),
            Some(Grade::Failed) if failed.is_empty() && !run.studies.is_empty() => {
                (Tone::Bad, run.studies.iter().find(|study| study.winner.is_none()).map(|study| study.headline.clone()))
            }
            Some(Grade::Failed | Grade::RepeatFailed) => {
                let arms = run.arms().iter().filter(|arm| arm.failures() > 0).count();
                (Tone::Bad, Some(format!("Failed: {} of {all_cases}", arms.max(1))))
            }
            Some(Grade::Unfinished) => (Tone::Unsure, Some("Incomplete".into())),
            Some(Grade::Regression | Grade::Invalid) => (Tone::Bad, of_first_verdict()),
            Some(Grade::InconclusiveAllowed) if is_led_by_a_pass => (Tone::Good, of_first_verdict()),
            Some(Grade::Inconclusive | Grade::InconclusiveAllowed) => (Tone::Unsure, of_first_verdict()),
            Some(Grade::Passed) => (Tone::Good, of_first_verdict()),
            None => (Tone::Unsure, Some("No case has a result".into())),
        };
        let leading_finding = || (!findings.is_empty()).then(|| findings.remove(0).trim_end_matches('.').to_owned());
        let headline = headline.or_else(leading_finding).unwrap_or_else(|| {
            reasons.push(without_comparison(run));
            format!("Passed: {all_cases}")
        });

        reasons.extend(failed.iter().map(|case| {
            format!("{} failed: {}", case.result.testcase, case.failure_reason().lines().next().unwrap_or_default())
        }));
        reasons.extend(verdicts.map(|verdict| {
            let is_worth_it = explanation::with_cause(verdict).is_some() || verdict.outcome > Outcome::Inconclusive;
            let said = why(verdict).into_iter().filter(|_| is_worth_it);
            [explanation::headline(verdict) + "."].into_iter().chain(said).collect::<Vec<_>>().join(" ")
        }));
        if !unfinished.is_empty() {
            let lead = if run.is_running { "Still to come:" } else { "The run ended without a result for" };
            reasons.push(format!("{lead} {}.", unfinished.join(", ")));
        }
        reasons.extend(findings.into_iter().filter(|finding| finding.trim_end_matches('.') != headline));
        let reasons = reasons.iter().map(|reason| format::one_line(reason)).collect();
        Self { tone, headline: format::one_line(&headline), reasons }
    }
}

/// Gives what the studies, the drills and the searches found, in whole sentences.
pub fn findings(run: &Run) -> Vec<String> {
    let studies =
        run.studies.iter().flat_map(|study| [format!("{}.", study.headline)].into_iter().chain(study.notes.clone()));
    studies.chain(drills::findings(run)).chain(cost::findings(run)).collect()
}

/// The explanation, and what stands in the way of an answer.
fn why(verdict: &Verdict) -> Vec<String> {
    let is_open = |outcome: Outcome| matches!(outcome, Outcome::Invalid | Outcome::Inconclusive);
    let open = verdict.metrics.iter().filter(|gate| is_open(gate.outcome) && gate.outcome == verdict.outcome);
    let mut sentences = explanation::sentences(verdict).to_vec();
    // The one that needs most repeats speaks for the rest.
    let worst = open.rev().max_by_key(|gate| gate.repeats_needed.unwrap_or(usize::MAX));
    sentences.extend(worst.map(|gate| format!("{} {}.", capitalized(&in_words(&gate.metric)), gate.reason)));
    sentences.extend(verdict.advice.iter().map(|advice| format!("{}.", capitalized(advice))));
    if sentences.is_empty() {
        sentences.push(format!("{}.", capitalized(&verdict.reason)));
    }
    sentences
}

fn without_comparison(run: &Run) -> String {
    let of_lone_case = || {
        let [only] = &run.arms()[..] else { return None };
        let metrics = [Latency::Ttft.median(), Latency::Tpot.median(), Metric::OutputThroughput];
        let [ttft, tpot, rate] = metrics.map(|metric| only.metric(metric).map(format::rough));
        let (ttft, tpot, rate) = (ttft?, tpot?, rate?);
        Some(format!(
            "At the median, the first token took {ttft} ms and each further one {tpot} ms, with {rate} output tokens a \
             second in all."
        ))
    };
    of_lone_case().unwrap_or("No comparison was judged, so this says nothing about which is faster.".into())
}

fn still_running(run: &Run) -> String {
    let done = run.cases.iter().filter(|case| !case.is_running).count();
    match run.steps.iter().chain(&run.cases).find(|case| case.is_running) {
        Some(case) => format!("Still running: {} is under way, after {}", case.label, format::count(done, "result")),
        None => format!("Still running, after {}", format::count(done, "result")),
    }
}
