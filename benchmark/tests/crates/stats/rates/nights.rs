//! The nightly gate under the whole default gate, and the steps that `history` finds.

use brixbench_model::{CaseResult, Outcome, RunName};
use brixbench_stats::history::{self, Findings, Run, Runs};
use brixbench_stats::verdict::Arm;
use brixbench_stats::verdict::against_history::Question;
use brixbench_stats::verdict::defaults::default_gates;
use rand::RngExt;

use super::noise::{Cluster, EQUAL, HELD_OUT, Logs, METRICS, Noise, median_ttft, result};
use super::{Table, rate, trials};

const TRIALS: usize = 500;
const USUAL: Noise = Noise::Normal(0.02);

fn as_runs(results: impl Iterator<Item = CaseResult>) -> Runs {
    let night = |(index, run): (usize, CaseResult)| Run {
        name: RunName { run: index.to_string(), origin: None },
        folder: None,
        cases: [("case".into(), vec![run])].into(),
    };
    Runs { runs: results.enumerate().map(night).collect(), ..Runs::default() }
}

pub fn nights(cluster: &mut Cluster, truths: &[Logs]) -> Runs {
    as_runs(truths.iter().map(|truth| cluster.run(*truth)))
}

/// Judges the last of the runs against those before it.
fn last_night(mut runs: Runs) -> Outcome {
    let current = Arm { name: "case".into(), runs: runs.runs.pop().unwrap().cases.remove("case").unwrap() };
    let gates = default_gates(&[], 5.0).unwrap();
    let question =
        Question { name: "night".into(), current, family: gates.len(), gates, window: 20, announced: Vec::new() };
    question.judge(&question.gather(&runs, &Run::default(), None)).outcome
}

fn findings(runs: &Runs) -> Findings {
    history::Search { cases: &[], gates: &[], threshold_pct: 5.0, announced: &[] }.run(runs).unwrap()
}

/// Each stretch is a number of nights, with the factor on their median TTFT.
fn levels(stretches: &[(usize, f64)]) -> Vec<Logs> {
    stretches.iter().flat_map(|(nights, factor)| vec![median_ttft(*factor); *nights]).collect()
}

/// After 20 flat nights, median TTFT grows by `growth` for `creeping` nights, and then stays.
fn creep(growth: f64, creeping: i32, staying: i32) -> Vec<Logs> {
    (-19..=creeping + staying).map(|night| median_ttft(growth.powi(night.clamp(0, creeping)))).collect()
}

/// `holds` takes the rates of red nights and of passes.
fn add_row(table: &mut Table, noise: Noise, label: &str, truths: &[Logs], holds: impl Fn(f64, f64) -> bool) {
    let outcomes = trials(TRIALS, |number, rng| last_night(nights(&mut Cluster::new(noise, number, rng), truths)));
    let [red, pass] = [Outcome::Regression, Outcome::Pass].map(|outcome| rate(&outcomes, |it| *it == outcome));
    table.row(&[&noise.name(), label], &[red, pass], &[]).require(holds(red, pass));
}

fn table(name: &'static str) -> Table {
    Table::new(name, &["Noise", "Tonight"], &["Regression", "Pass"])
}

#[test]
#[ignore = "needs the public nightlies in BRIXBENCH_GPU_DATA_DIR; run by cargo xtask e2e"]
fn under_real_noise() {
    let mut table = table("real nights");
    let mut add =
        |label, truths: Vec<Logs>, holds: fn(f64, f64) -> bool| add_row(&mut table, Noise::Real, label, &truths, holds);
    let (is_green, is_red) = (|red, pass| red <= 3.0 && pass >= 80.0, |red, _| red >= 90.0);
    add("Flat", levels(&[(21, 1.0)]), is_green);
    add("Flat, after only 5 nights", levels(&[(6, 1.0)]), |red, _| red <= 3.0);
    add("The first night of a 15% step", levels(&[(20, 1.0), (1, 1.15)]), is_red);
    add("Its third night", levels(&[(20, 1.0), (3, 1.15)]), is_red);
    add("Its 30th night", levels(&[(20, 1.0), (30, 1.15)]), is_red);
    add("Mended after 10 nights", levels(&[(20, 1.0), (10, 1.15), (1, 1.0)]), is_green);
    add("1% a night, for 10 nights", creep(1.01, 10, 0), |_, pass| pass <= 10.0);
    add("1% a night, for 25 nights", creep(1.01, 25, 0), is_red);
    add("The same, and then 25 nights at that level", creep(1.01, 25, 25), is_red);

    let in_order = HELD_OUT.iter().flat_map(|series| {
        (6..=series.runs.len())
            .map(|count| last_night(as_runs(series.runs[..count].iter().map(|it| result(*it, series.requests)))))
    });
    let outcomes: Vec<_> = in_order.collect();
    let [red, pass] = [Outcome::Regression, Outcome::Pass].map(|outcome| rate(&outcomes, |it| *it == outcome));
    table.row(&["Real", "Each of 88 flat nights in its real order"], &[red, pass], &[]).require(is_green(red, pass));
    table.finish();
}

#[test]
fn under_made_up_noise() {
    let mut table = table("made-up nights");
    let mut add = |noise, label, truths: Vec<Logs>, holds: fn(f64, f64) -> bool| {
        add_row(&mut table, noise, label, &truths, holds)
    };
    add(USUAL, "Flat", levels(&[(21, 1.0)]), |red, pass| red <= 3.0 && pass >= 80.0);
    add(USUAL, "Flat, after 100 nights", levels(&[(101, 1.0)]), |red, _| red <= 3.0);
    add(USUAL, "4% slower", levels(&[(20, 1.0), (1, 1.04)]), |red, _| red <= 20.0);
    add(USUAL, "10% slower", levels(&[(20, 1.0), (1, 1.1)]), |red, pass| red >= 80.0 && pass <= 3.0);
    add(USUAL, "10% slower, after one doubled night", levels(&[(19, 1.0), (1, 2.0), (1, 1.1)]), |red, _| red >= 80.0);
    add(USUAL, "The second night at 10% slower", levels(&[(20, 1.0), (2, 1.1)]), |red, _| red >= 90.0);
    add(USUAL, "Two steps of 4%", levels(&[(20, 1.0), (20, 1.04), (20, 1.08)]), |red, _| red >= 85.0);
    add(USUAL, "0.2% a night, for 50 nights", creep(1.002, 50, 0), |red, _| red >= 85.0);
    add(
        USUAL,
        "Mended after 1% a night for 25 nights",
        [creep(1.01, 25, 0), levels(&[(3, 1.0)])].concat(),
        |red, pass| red <= 5.0 && pass >= 80.0,
    );
    add(Noise::Normal(0.05), "Flat", levels(&[(21, 1.0)]), |red, _| red <= 10.0);
    add(Noise::HeavyTails, "Flat", levels(&[(21, 1.0)]), |red, _| red <= 15.0);
    add(Noise::Wandering(0.02), "Flat", levels(&[(21, 1.0)]), |red, _| red <= 25.0);
    add(Noise::Wandering(0.04), "Flat", levels(&[(21, 1.0)]), |red, _| red <= 50.0);
    table.finish();
}

#[test]
fn the_gate_and_history_agree() {
    let verdicts = trials(TRIALS, |number, rng| {
        let (before, after) = (rng.random_range(5..25), rng.random_range(1..12));
        let truths = levels(&[(3, 1.05), (before, 1.0), (after, rng.random_range(1.0..1.12))]);
        let runs = nights(&mut Cluster::new(USUAL, number, rng), &truths);
        (!findings(&runs).regressions.is_empty(), last_night(runs) == Outcome::Regression)
    });
    assert_eq!(rate(&verdicts, |(of_history, of_gate)| of_history == of_gate), 100.0);
    assert!((20.0..80.0).contains(&rate(&verdicts, |(is_red, _)| *is_red)));
}

#[test]
fn steps_in_sixty_runs() {
    let figures =
        ["A step of 5% is found within one run", "`between` holds a found step", "Flat histories that are flagged"];
    let mut table = Table::new("steps", &["Noise"], &figures);
    for (noise, least_found, most_flagged) in [
        (USUAL, 85.0, 3.0),
        (Noise::Normal(0.03), 55.0, 3.0),
        (Noise::HeavyTails, 45.0, 25.0),
        (Noise::Wandering(0.02), 0.0, 60.0),
    ] {
        let all = trials(TRIALS / 2, |number, rng| {
            let (mut cluster, at) = (Cluster::new(noise, number, rng), 10 + number % 41);
            let stepped = findings(&nights(&mut cluster, &levels(&[(at, 1.0), (60 - at, 1.05)])));
            let step = stepped.changes.into_iter().find(|step| step.metric == METRICS[0] && !step.is_drift);
            (at, step, !findings(&nights(&mut cluster, &[EQUAL; 60])).changes.is_empty())
        });
        let found = rate(&all, |(at, step, _)| step.as_ref().is_some_and(|step| step.index.abs_diff(*at) <= 1));
        let spans: Vec<_> = all.iter().filter_map(|(at, step, _)| Some((*at, step.as_ref()?.between))).collect();
        let held = rate(&spans, |(at, [before, latest])| before < at && at <= latest);
        let flagged = rate(&all, |(.., is_flagged)| *is_flagged);
        let holds =
            found >= least_found && flagged <= most_flagged && (held >= 90.0 || matches!(noise, Noise::Wandering(_)));
        table.row(&[&noise.name()], &[found, held, flagged], &[]).require(holds);
    }
    table.finish();
}

/// Counts and rounded figures repeat exactly, which leaves no noise to divide by.
#[test]
fn series_without_noise_are_judged_without_a_panic_or_a_pass_by_accident() {
    trials(TRIALS, |number, rng| {
        let (length, kinds) = (rng.random_range(1..30), rng.random_range(1..=5));
        let factors = (0..length).map(|_| [1.0, 1.02, 2.0, 1e-9, 0.0][rng.random_range(0..kinds)]);
        let truths: Vec<_> = factors.chain([5.0]).map(median_ttft).collect();
        let runs = nights(&mut Cluster::new(Noise::Normal(0.0), number, rng), &truths);
        assert!(findings(&runs).changes.iter().all(|step| step.change_pct.is_some_and(f64::is_finite)), "{truths:?}");
        assert_ne!(last_night(runs), Outcome::Pass, "{truths:?}");
    });
}
