//! What a search says at its end.

use anyhow::{Result, bail};
use brixbench_model::{Verdict, display};
use brixbench_stats::experiment::bisection::{Course, Ending, Suspects};
use brixbench_stats::verdict::{Arm, Comparison};

use super::candidates::Candidates;
use super::state::State;
use crate::console::Console;
use crate::driver::End;

/// Also writes the verdict on what was found. Gives whether that is one culprit.
pub fn draw(state: &State, candidates: &Candidates, end: End<Ending>, console: &Console) -> Result<bool> {
    let (course, runs) = (state.course()?, display::count(state.measurements().len(), "run"));
    let suspects = course.search.suspects();
    let verdict = suspects.as_ref().filter(|_| matches!(end, End::Answered(Ending::Found)));
    if let Some(verdict) = verdict.and_then(|suspects| against_predecessor(suspects, &course, state, candidates)) {
        let verdicts = [verdict];
        brixbench_report::verdicts::write(&verdicts, state.folder())?;
        console.say(&format!("\n{}", brixbench_report::verdicts::table(&verdicts).trim_end()));
    }
    let likeliest = suspects.map(|Suspects { range, probability }| {
        let names: Vec<_> = candidates.all[range].iter().map(ToString::to_string).collect();
        let who = match &names[..] {
            [only] => only.clone(),
            several => format!("one of {}, which could not be told apart", display::some_of(several)),
        };
        // Rounding up would claim certainty.
        format!("{who}, with a probability of {}", display::share(probability.min(0.99)))
    });
    let so_far = likeliest
        .as_ref()
        .map_or("The ends are not yet known to differ".into(), |it| format!("The likeliest so far is {it}"));
    console.say(&match end {
        End::Answered(Ending::Found) => {
            format!("\nThe first bad one is {}, after {runs}.", likeliest.unwrap_or_default())
        }
        End::Answered(Ending::EndsAgree) => format!(
            "\nNothing to find: after {runs}, {} is not clearly worse than {}. The cause may lie outside the {}, or be \
             too small for the noise of this case.",
            candidates.all[candidates.all.len() - 1],
            candidates.all[0],
            candidates.subject()
        ),
        End::Answered(Ending::EndFailed(end)) => {
            let side = if end == 0 { "good" } else { "bad" };
            bail!("the {side} end, {}, cannot be measured: {}", candidates.all[end], state.last_error(end))
        }
        End::OutOfBudget => {
            format!("\nThe budget is spent after {runs}. {so_far}. A larger --budget continues the search.")
        }
        End::Stopped(reason) => {
            format!("\nThe search was {reason} after {runs}. {so_far}. The same command continues it.")
        }
    });
    if state.is_simulated() {
        console.say(display::SIMULATED);
    }
    console.say(&format!("Results: {}", state.folder().display()));
    Ok(course.culprit().is_some())
}

/// It judges the pairs that confirmed the suspect. The search's own runs show the noise, so two pairs can decide.
fn against_predecessor(
    suspects: &Suspects,
    course: &Course,
    state: &State,
    candidates: &Candidates,
) -> Option<Verdict> {
    let (good, bad) = (suspects.range.start() - 1, *suspects.range.end());
    let [mut baseline, mut candidate] = [good, bad].map(|position| Arm {
        name: candidates.all[position].short(),
        runs: state.results_of(position, course.confirming_from.unwrap_or(0)),
    });
    let pairs = baseline.runs.len().min(candidate.runs.len());
    [&mut baseline, &mut candidate].into_iter().for_each(|arm| arm.runs.truncate(pairs));
    let (name, gates) = (format!("bisect-{}", state.question().case), vec![course.search.gate()?.clone()]);
    let comparison = Comparison {
        announced: state.question().differ.clone(),
        noise: course.search.noise().into_iter().collect(),
        ..Comparison::new(&name, baseline, candidate, gates)
    };
    Some(comparison.judge())
}
