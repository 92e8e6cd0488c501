//! Verdicts on the requests that drills lose.

use brixbench_model::{CaseResult, Metric, Outcome, Status, drill_thresholds};
use brixbench_stats::verdict::{Arm, Comparison, Gate};
use rand::RngExt;
use rand_distr::{Gamma, Poisson};

use super::{Rng, Table, mean, rate, trials};

const MOST_PAIRS: usize = 8;

/// The count is Poisson, around a mean that itself varies by 30% from run to run.
fn run(mean: f64, rng: &mut Rng) -> CaseResult {
    let luck = rng.sample(Gamma::new(11.0, 1.0 / 11.0).unwrap());
    let mut run = CaseResult { testcase: "case".into(), status: Status::Passed, ..CaseResult::default() };
    run.metrics.set(Metric::RequestsLost, Poisson::new(mean * luck).map_or(0.0, |lost| rng.sample(lost)));
    run
}

fn compare(means: [f64; 2], rng: &mut Rng) -> (Outcome, usize) {
    let mut gates = Gate::of_thresholds(&drill_thresholds(&[], 5.0)).unwrap();
    let family = gates.len();
    gates.retain(|gate| gate.metric == "requests_lost");
    let arm = || Arm { name: "arm".into(), runs: Vec::new() };
    let mut comparison = Comparison { family, looks: 1..=MOST_PAIRS, ..Comparison::new("drills", arm(), arm(), gates) };
    loop {
        comparison.baseline.runs.push(run(means[0], rng));
        comparison.candidate.runs.push(run(means[1], rng));
        let verdict = comparison.judge();
        if !verdict.needs_another_pair {
            return (verdict.outcome, verdict.pairs);
        }
    }
}

#[test]
fn counts_that_are_often_zero() {
    let mut table = Table::new("losses", &["Mean losses, baseline", "Candidate"], &["Pass", "Regression", "Pairs"]);
    for means @ [old, new] in
        [[0.0, 0.0], [0.5, 0.5], [14.0, 14.0], [200.0, 200.0], [14.0, 0.0], [0.0, 14.0], [14.0, 56.0]]
    {
        let verdicts = trials(400, |_, rng| compare(means, rng));
        let [pass, regression] =
            [Outcome::Pass, Outcome::Regression].map(|wanted| rate(&verdicts, |it| it.0 == wanted));
        table.row(&[&old.to_string(), &new.to_string()], &[pass, regression], &[mean(&verdicts, |it| it.1 as f64)]);
        table.require(if new > old { regression >= 90.0 && pass <= 2.0 } else { regression <= 2.0 });
    }
    table.finish();
}
