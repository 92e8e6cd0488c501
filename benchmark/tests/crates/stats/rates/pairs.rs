//! Comparisons under the whole default gate.

use std::ops::RangeInclusive;

use brixbench_model::{DEFAULT_MAX_PAIRS, Outcome, Plan, RunSeconds, Verdict, default_thresholds};
use brixbench_stats::experiment::comparison::further_load;
use brixbench_stats::experiment::{CaseTrial, Experiment, Next};
use brixbench_stats::history;
use brixbench_stats::verdict::defaults::default_gates;
use brixbench_stats::verdict::{Arm, Comparison, planned};
use serde_json::json;

use super::nights::nights;
use super::noise::{Cluster, EQUAL, Logs, Noise, every_ttft, median_ttft, normal, result, slower, sum};
use super::{Rng, Table, mean, rate, trials};

const TRIALS: usize = 1000;
const DEFAULT_PLAN: RangeInclusive<usize> = 1..=DEFAULT_MAX_PAIRS as usize;

fn empty(looks: RangeInclusive<usize>) -> Comparison {
    let arm = || Arm { name: "case".into(), runs: Vec::new() };
    Comparison { looks, ..Comparison::new("gate", arm(), arm(), default_gates(&[], 5.0).unwrap()) }
}

/// Adds pairs as the harness does.
fn decide(mut comparison: Comparison, cluster: &mut Cluster, truth: Logs) -> Verdict {
    loop {
        let mut turns = [(&mut comparison.baseline, EQUAL), (&mut comparison.candidate, truth)];
        let pairs = turns[0].0.runs.len();
        turns.rotate_left(pairs % 2);
        turns.into_iter().for_each(|(arm, truth)| arm.runs.push(cluster.run(truth)));
        if pairs + 1 >= *comparison.looks.start()
            && let verdict = comparison.judge()
            && !verdict.needs_another_pair
        {
            return verdict;
        }
    }
}

struct Rates {
    pass: f64,
    regression: f64,
    within_two_pairs: f64,
    /// A cause or a gain was named.
    story: f64,
    pairs: f64,
}

impl Rates {
    fn of(verdicts: &[Verdict]) -> Self {
        let has_cause = |it: &Verdict| it.metrics.iter().any(|metric| metric.has_moved());
        Self {
            pass: rate(verdicts, |it| it.outcome == Outcome::Pass),
            regression: rate(verdicts, |it| it.outcome == Outcome::Regression),
            within_two_pairs: rate(verdicts, |it| it.outcome == Outcome::Regression && it.pairs <= 2),
            story: rate(verdicts, has_cause),
            pairs: mean(verdicts, |it| it.pairs as f64),
        }
    }

    fn under(noise: Noise, truth: Logs, looks: RangeInclusive<usize>) -> Self {
        Self::of(&trials(TRIALS, |number, rng| {
            decide(empty(looks.clone()), &mut Cluster::new(noise, number, rng), truth)
        }))
    }

    fn add_to(self, table: &mut Table, labels: [&str; 2], holds: impl Fn(&Self) -> bool) {
        table.row(&labels, &[self.pass, self.regression, self.within_two_pairs], &[self.pairs]).require(holds(&self));
    }
}

fn table(name: &'static str, first: &str) -> Table {
    Table::new(name, &[first, "Truth"], &["Pass", "Regression", "Regression within 2 pairs", "Pairs"])
}

#[test]
#[ignore = "needs the public nightlies in BRIXBENCH_GPU_DATA_DIR; run by cargo xtask e2e"]
fn under_real_noise() {
    let (mut table, of) = (table("real pairs", "Noise"), |truth| Rates::under(Noise::Real, truth, DEFAULT_PLAN));
    of(EQUAL).add_to(&mut table, ["Real", "Equal"], |it| {
        it.pass >= 90.0 && it.regression <= 2.0 && it.pairs <= 5.0 && it.story <= 5.0
    });
    of(median_ttft(1.1)).add_to(&mut table, ["Real", "Median TTFT +10%"], |it| it.regression >= 95.0);
    of(slower(&["p99_ttft_ms"], 1.5)).add_to(&mut table, ["Real", "Only p99 TTFT +50%"], |it| it.regression >= 95.0);
    of(every_ttft(2.0)).add_to(&mut table, ["Real", "TTFT doubled"], |it| it.within_two_pairs >= 99.0);
    of(median_ttft(1.05)).add_to(&mut table, ["Real", "Median TTFT +5%, the threshold"], |it| it.pass <= 5.0);
    of(median_ttft(1.03)).add_to(&mut table, ["Real", "Median TTFT +3%"], |it| it.regression <= 10.0);
    table.finish();
}

#[test]
fn under_harsh_noise() {
    let mut table = table("harsh pairs", "Noise");
    for noise in Noise::HARSH {
        let (name, of) = (&noise.name(), |truth| Rates::under(noise, truth, DEFAULT_PLAN));
        of(EQUAL).add_to(&mut table, [name, "Equal"], |it| it.regression <= 5.0 && it.story <= 10.0);
        of(median_ttft(1.1)).add_to(&mut table, [name, "Median TTFT +10%"], |it| it.pass <= 3.0);
        // The noise of the H200's TTFT is over 5%.
        of(every_ttft(2.0)).add_to(&mut table, [name, "TTFT doubled"], |it| {
            it.regression >= 99.0 && (noise == Noise::H200 || it.within_two_pairs >= 99.0)
        });
    }
    table.finish();
}

#[test]
fn one_pair_never_passes_and_raises_no_false_alarm() {
    for noise in Noise::HARSH {
        let [equal, slower, tripled] = [1.0, 1.1, 3.0].map(|factor| Rates::under(noise, every_ttft(factor), 1..=1));
        assert_eq!([equal.pass, slower.pass], [0.0; 2], "{}", noise.name());
        assert!(equal.story <= 0.5 && tripled.regression >= 99.5, "{}", noise.name());
    }
}

#[test]
fn under_other_plans() {
    const USUAL: Noise = Noise::Normal(0.02);
    let mut table = table("other plans", "Plan");
    let fixed = |truth| Rates::under(USUAL, truth, 5..=5);
    fixed(EQUAL).add_to(&mut table, ["`repeat: 5`", "Equal"], |it| it.pass >= 65.0 && it.regression <= 1.0);
    fixed(median_ttft(1.1)).add_to(&mut table, ["`repeat: 5`", "Median TTFT +10%"], |it| it.regression >= 75.0);
    let open = |truth| Rates::under(USUAL, truth, DEFAULT_PLAN);
    open(EQUAL).add_to(&mut table, ["The default", "Equal"], |it| it.pass >= 85.0 && it.regression <= 1.0);

    let with_history = |noise: Noise, truth| {
        Rates::of(&trials(TRIALS, |number, rng| {
            let (mut cluster, mut comparison) = (Cluster::new(USUAL, number, rng), empty(DEFAULT_PLAN));
            let (earlier, like) = (nights(&mut cluster, &[EQUAL; 20]), vec![cluster.run(EQUAL)]);
            comparison.noise =
                history::noise(&earlier.runs, &Arm { name: "case".into(), runs: like }, &comparison.gates, 20);
            cluster.noise = noise;
            decide(comparison, &mut cluster, truth)
        }))
    };
    let plan = "The default, with 20 earlier runs";
    with_history(USUAL, EQUAL).add_to(&mut table, [plan, "Equal"], |it| it.pass >= 85.0 && it.regression <= 2.0);
    with_history(USUAL, median_ttft(1.1)).add_to(&mut table, [plan, "Median TTFT +10%"], |it| it.regression >= 95.0);
    with_history(Noise::Normal(0.05), EQUAL)
        .add_to(&mut table, [plan, "Equal, and 5% of noise today"], |it| it.regression <= 5.0);

    let with_odd_run = |truth| {
        Rates::of(&trials(TRIALS, |number, rng| {
            let (mut cluster, mut comparison) = (Cluster::new(USUAL, number, rng), empty(5..=5));
            let odd = [EQUAL, every_ttft(2.0)];
            comparison.baseline.runs.push(cluster.run(odd[number % 2]));
            comparison.candidate.runs.push(cluster.run(sum(truth, odd[1 - number % 2])));
            decide(comparison, &mut cluster, truth)
        }))
    };
    let plan = "`repeat: 5`, with one run doubled";
    with_odd_run(EQUAL).add_to(&mut table, [plan, "Equal"], |it| it.regression <= 1.0 && it.pass <= 1.0);
    with_odd_run(median_ttft(1.2)).add_to(&mut table, [plan, "Median TTFT +20%"], |it| it.regression >= 90.0);
    table.finish();
}

/// Runs a plan as the harness does, on engines like the H200's. Gives the verdict and the GPU minutes.
fn on_an_h200(plan: &Plan, truth: Logs, rng: &mut Rng) -> (Verdict, f64) {
    /// Median TTFT has the 8% that was measured, and each other metric what was measured beside it.
    const LOAD_NOISE: Logs = [0.08, 0.034, 0.034, 0.005, 0.09, 0.04, 0.04, 0.12, 0.04, 0.05];
    let (mut results, mut seconds) = (Vec::new(), 0.0);
    // The first pair is the arms' own tests.
    let mut first_pair = ["a", "b"].map(|case| Next::Measure(CaseTrial::of(case.into()))).into_iter();
    while let Next::Measure(trial) = first_pair.next().unwrap_or_else(|| plan.next(&results).unwrap()) {
        let starts = !plan.is_interleaved || results.is_empty();
        let engine = if plan.is_interleaved { EQUAL } else { normal(rng, [0.01; 10]) };
        let (mut next, mut start) = (Some(trial.key), if starts { 90.0 } else { 0.0 });
        while let Some(key) = next {
            let truth = if key.case == "a" { EQUAL } else { truth };
            let mut run = result(sum(sum(engine, truth), normal(rng, LOAD_NOISE)), 140);
            seconds += start + 10.0;
            (run.testcase, run.seconds) =
                (key.clone(), Some(RunSeconds { start: std::mem::take(&mut start), load: 10.0 }));
            results.push(run);
            next = further_load(plan, &results, &key).unwrap();
        }
    }
    (planned::of_plan(plan, &results).unwrap().remove(0), seconds / 60.0)
}

#[test]
#[ignore = "slow; run by cargo xtask e2e --full"]
fn slow_where_starts_are_expensive() {
    let mut table = Table::new("expensive starts", &["Plan", "Truth"], &["Pass", "Regression", "Pairs", "GPU minutes"]);
    for (name, loads, is_interleaved) in
        [("The default", None, false), ("`loads: 1`", Some(1), false), ("`shareEngines: true`", None, true)]
    {
        let plan = json!({
            "name": "gate", "baseline": "a", "candidates": ["b"], "thresholds": default_thresholds(&[], 5.0),
            "repeat": 1, "maxRepeat": DEFAULT_MAX_PAIRS, "loads": loads, "interleaved": is_interleaved,
            "allowInconclusive": false, "differ": [], "family": 9,
        });
        let plan: Plan = serde_json::from_value(plan).unwrap();
        for (truth, factor, right) in [("Equal", 1.0, Outcome::Pass), ("TTFT +10%", 1.1, Outcome::Regression)] {
            let all = trials(200, |_, rng| on_an_h200(&plan, every_ttft(factor), rng));
            let share = |outcome: Outcome| rate(&all, |(verdict, _)| verdict.outcome == outcome);
            let (pairs, minutes) =
                (mean(&all, |(verdict, _)| verdict.pairs as f64), mean(&all, |(_, minutes)| *minutes));
            let row = table.row(&[name, truth], &[share(Outcome::Pass), share(Outcome::Regression)], &[pairs, minutes]);
            row.require(loads.is_some() || (share(right) >= 80.0 && minutes <= 36.0));
        }
    }
    table.finish();
}
