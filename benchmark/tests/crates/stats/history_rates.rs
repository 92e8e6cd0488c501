//! How often the judge of a night, the steps and the bisection are wrong, under a threshold of 5%.
//!
//! `cargo test --workspace --test crates stats::history_rates -- --nocapture` prints the rates.

use brixbench_model::{CaseResult, Outcome, RunName, Status, Verdict};
use brixbench_stats::experiment::bisection::{self, Advice};
use brixbench_stats::history::{self, Run, Runs};
use brixbench_stats::verdict::against_history::Question;
use brixbench_stats::verdict::defaults::default_gates;
use brixbench_stats::verdict::{Arm, Comparison, Gate};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, StandardNormal, StudentT};
use rstest::rstest;

use crate::stats::simulation::rate;

/// Only the first is ever slowed. The others are there to raise false alarms, each with noise of its own.
const METRICS: [&str; 4] = ["median_ttft_ms", "median_tpot_ms", "median_e2el_ms", "output_throughput"];
const TRIALS: usize = 1000;
const SEARCHES: usize = 400;

#[derive(Clone, Copy, Debug)]
enum Noise {
    Normal(f64),
    /// Student's t with 3 degrees of freedom and a deviation of 2%.
    HeavyTails,
    /// A deviation of 2%, of which each run keeps 70% of the last one's.
    Wandering,
}

const USUAL: Noise = Noise::Normal(0.02);

struct Cluster {
    rng: Xoshiro256PlusPlus,
    noise: Noise,
    luck: [f64; 4],
}

impl Cluster {
    fn new(noise: Noise) -> Self {
        Self { rng: Xoshiro256PlusPlus::seed_from_u64(18), noise, luck: [0.0; 4] }
    }

    fn values(&mut self, slowdown: f64) -> [f64; 4] {
        for luck in &mut self.luck {
            let normal: f64 = StandardNormal.sample(&mut self.rng);
            *luck = match self.noise {
                Noise::Normal(deviation) => deviation * normal,
                Noise::HeavyTails => 0.02 / 3_f64.sqrt() * StudentT::new(3.0).unwrap().sample(&mut self.rng),
                Noise::Wandering => 0.7 * *luck + 0.02 * 0.51_f64.sqrt() * normal,
            };
        }
        std::array::from_fn(|index| 100.0 * self.luck[index].exp() * if index == 0 { slowdown } else { 1.0 })
    }

    fn arm(&mut self, slowdowns: &[f64]) -> Arm {
        let run = |slowdown: &f64| {
            let mut run = CaseResult { testcase: "case".into(), status: Status::Passed, ..CaseResult::default() };
            for (metric, value) in METRICS.into_iter().zip(self.values(*slowdown)) {
                run.metrics.set(metric.parse().unwrap(), value);
            }
            run.metrics.findings = Some(Default::default());
            run
        };
        Arm { name: "case".into(), runs: slowdowns.iter().map(run).collect() }
    }

    fn nights(&mut self, slowdowns: &[f64]) -> Runs {
        let night = |(index, run): (usize, CaseResult)| Run {
            name: RunName { run: index.to_string(), origin: None },
            folder: None,
            cases: [("case".into(), vec![run])].into(),
        };
        Runs { runs: self.arm(slowdowns).runs.into_iter().enumerate().map(night).collect(), unreadable: Vec::new() }
    }

    fn tonight(&mut self, earlier: &[f64], slowdown: f64) -> Outcome {
        let (nights, current) = (self.nights(earlier), self.arm(&[slowdown]));
        let question =
            Question { name: "night".into(), current, gates: gates(), window: 20, family: 4, announced: Vec::new() };
        question.judge(&question.gather(&nights, &Run::default(), None)).outcome
    }

    fn pairs(&mut self, history: &[Run], baseline: &[f64], candidate: &[f64]) -> Verdict {
        let (baseline, candidate) = (self.arm(baseline), self.arm(candidate));
        let (noise, looks) =
            (history::noise(history, &baseline, &gates(), 20), baseline.runs.len()..=baseline.runs.len());
        Comparison {
            name: "pairs".into(),
            baseline,
            candidate,
            gates: gates(),
            announced: Vec::new(),
            family: 4,
            looks,
            noise,
        }
        .judge()
    }

    /// In any of the four metrics.
    fn steps(&mut self, slowdowns: &[f64]) -> Vec<history::Change> {
        let search = history::Search { cases: &[], gates: &gates(), threshold_pct: 5.0, announced: &[] };
        search.run(&self.nights(slowdowns)).unwrap().changes
    }

    /// The culprit and the number of runs, within the default budget. One run in `1 / odd_share` takes twice as long.
    fn bisect(&mut self, first_bad: usize, slowdown: f64, odd_share: f64) -> (Option<usize>, usize) {
        let (mut search, mut runs) = (bisection::Search::new(65, gates()[..1].into()), 0);
        while let (Advice::Measure(next), ..50) = (search.advice(), runs) {
            let mishap = if self.rng.random_bool(odd_share) { 2.0 } else { 1.0 };
            search.add(next, &self.values(mishap * if next >= first_bad { slowdown } else { 1.0 }));
            runs += 1;
        }
        (search.culprit(), runs)
    }
}

fn gates() -> Vec<Gate> {
    default_gates(&[], 5.0).unwrap()
}

fn levels(stretches: &[(usize, f64)]) -> Vec<f64> {
    stretches.iter().flat_map(|(nights, slowdown)| vec![*slowdown; *nights]).collect()
}

#[track_caller]
fn assert_within(rate: f64, expected: std::ops::RangeInclusive<f64>) {
    assert!(expected.contains(&rate), "{rate} is not within {expected:?}");
}

#[rstest]
#[case::equal(USUAL, &[(20, 1.0)], 1.0, 0.0..=0.02)]
#[case::equal_and_noisier(Noise::Normal(0.03), &[(20, 1.0)], 1.0, 0.0..=0.02)]
#[case::equal_after_five_nights(USUAL, &[(5, 1.0)], 1.0, 0.0..=0.02)]
#[case::equal_after_a_hundred_nights(USUAL, &[(100, 1.0)], 1.0, 0.0..=0.02)]
#[case::equal_with_an_odd_night(USUAL, &[(12, 1.0), (1, 0.5), (7, 1.0)], 1.0, 0.0..=0.02)]
#[case::slower(USUAL, &[(20, 1.0)], 1.1, 0.85..=1.0)]
#[case::slower_with_an_odd_night(USUAL, &[(12, 1.0), (1, 2.0), (7, 1.0)], 1.1, 0.85..=1.0)]
#[case::slower_after_an_odd_night(USUAL, &[(19, 1.0), (1, 2.0)], 1.1, 0.85..=1.0)]
#[case::slower_after_five_nights(USUAL, &[(5, 1.0)], 1.1, 0.2..=1.0)]
#[case::slower_and_noisier(Noise::Normal(0.03), &[(20, 1.0)], 1.1, 0.4..=1.0)]
#[case::second_slow_night(USUAL, &[(20, 1.0), (1, 1.1)], 1.1, 0.9..=1.0)]
#[case::thirtieth_slow_night(USUAL, &[(20, 1.0), (29, 1.1)], 1.1, 0.98..=1.0)]
#[case::mended(USUAL, &[(20, 1.0), (10, 1.1)], 1.0, 0.0..=0.03)]
#[case::two_small_steps(USUAL, &[(20, 1.0), (20, 1.04), (20, 1.08)], 1.08, 0.85..=1.0)]
#[case::just_under_the_threshold(USUAL, &[(20, 1.0)], 1.04, 0.0..=0.2)]
#[case::heavy_tails(Noise::HeavyTails, &[(20, 1.0)], 1.0, 0.0..=0.08)]
#[case::slower_under_heavy_tails(Noise::HeavyTails, &[(20, 1.0)], 1.1, 0.85..=1.0)]
#[case::wandering(Noise::Wandering, &[(20, 1.0)], 1.0, 0.0..=0.08)]
fn nights_called_a_regression(
    #[case] noise: Noise,
    #[case] earlier: &[(usize, f64)],
    #[case] slowdown: f64,
    #[case] expected: std::ops::RangeInclusive<f64>,
) {
    let mut cluster = Cluster::new(noise);
    let outcomes: Vec<_> = (0..TRIALS).map(|_| cluster.tonight(&levels(earlier), slowdown)).collect();
    let what = format!("{noise:?}, {slowdown} after {earlier:?}");
    rate(&format!("{what}: pass"), &outcomes, |outcome| *outcome == Outcome::Pass);
    assert_within(rate(&format!("{what}: regression"), &outcomes, |outcome| *outcome == Outcome::Regression), expected);
}

#[test]
fn a_drift_turns_red_once_it_has_added_up() {
    let (mut cluster, drift) = (Cluster::new(USUAL), Vec::from_iter((0..50).map(|night| 1.002_f64.powi(night))));
    let outcomes: Vec<_> = (0..TRIALS).map(|_| cluster.tonight(&drift, 1.002_f64.powi(50))).collect();
    assert_within(
        rate("0.2% a night for 50 nights: regression", &outcomes, |it| *it == Outcome::Regression),
        0.8..=1.0,
    );
}

#[rstest]
#[case::equal(USUAL, 20, 1.0, Outcome::Pass, 0.85..=1.0)]
#[case::equal_without_history(USUAL, 0, 1.0, Outcome::Pass, 0.5..=0.7)]
#[case::slower(USUAL, 20, 1.1, Outcome::Regression, 0.95..=1.0)]
#[case::at_the_threshold(USUAL, 20, 1.05, Outcome::Pass, 0.0..=0.065)]
#[case::noisier_than_history_knows(Noise::Normal(0.06), 20, 1.0, Outcome::Regression, 0.0..=0.07)]
fn three_pairs(
    #[case] noise: Noise,
    #[case] nights: usize,
    #[case] slowdown: f64,
    #[case] outcome: Outcome,
    #[case] expected: std::ops::RangeInclusive<f64>,
) {
    let mut cluster = Cluster::new(noise);
    let trial = |_| {
        cluster.noise = USUAL;
        let history = cluster.nights(&vec![1.0; nights]).runs;
        cluster.noise = noise;
        cluster.pairs(&history, &[1.0; 3], &[slowdown; 3])
    };
    let (verdicts, what) =
        (Vec::from_iter((0..TRIALS).map(trial)), format!("three pairs, {noise:?}, {slowdown}, {nights} nights"));
    rate(&format!("{what}: all four together, {outcome}"), &verdicts, |verdict| verdict.outcome == outcome);
    assert_within(rate(&format!("{what}: {outcome}"), &verdicts, |it| it.metrics[0].outcome == outcome), expected);
}

#[rstest]
#[case::slower(USUAL, 1.1, 2.0, Outcome::Regression, 0.8..=1.0)]
#[case::equal(USUAL, 1.0, 2.0, Outcome::Regression, 0.0..=0.01)]
#[case::no_pass_is_granted(USUAL, 1.0, 2.0, Outcome::Pass, 0.0..=0.0)]
#[case::heavy_tails(Noise::HeavyTails, 1.0, 1.0, Outcome::Regression, 0.0..=0.01)]
#[case::slower_under_heavy_tails(Noise::HeavyTails, 1.1, 1.0, Outcome::Regression, 0.85..=1.0)]
fn five_pairs_with_one_odd_run(
    #[case] noise: Noise,
    #[case] slowdown: f64,
    #[case] mishap: f64,
    #[case] outcome: Outcome,
    #[case] expected: std::ops::RangeInclusive<f64>,
) {
    let mut cluster = Cluster::new(noise);
    let trial = |number: usize| {
        let mut arms = [[1.0; 5], [slowdown; 5]];
        arms[number % 2][number % 5] *= mishap;
        cluster.pairs(&[], &arms[0], &arms[1]).outcome
    };
    let what = format!("five pairs, {noise:?}, {slowdown}, one run times {mishap}: {outcome}");
    assert_within(rate(&what, &Vec::from_iter((0..TRIALS).map(trial)), |found| *found == outcome), expected);
}

#[rstest]
#[case(USUAL, 0.85)]
#[case(Noise::HeavyTails, 0.85)]
#[case(Noise::Normal(0.03), 0.65)]
fn a_step_of_five_percent_in_sixty_runs_is_found(#[case] noise: Noise, #[case] least: f64) {
    let mut cluster = Cluster::new(noise);
    let trial = |number: usize| {
        let at = 10 + number % 41;
        let steps = cluster.steps(&levels(&[(at, 1.0), (60 - at, 1.05)]));
        (at, steps.into_iter().find(|step| step.metric == METRICS[0]))
    };
    let found: Vec<_> = (0..TRIALS).map(trial).collect();
    let is_near =
        |(at, step): &(usize, Option<history::Change>)| step.as_ref().is_some_and(|it| it.index.abs_diff(*at) <= 1);
    assert_within(rate(&format!("{noise:?}: a step found within one run"), &found, is_near), least..=1.0);
    let spans: Vec<_> = found.into_iter().filter_map(|(at, step)| Some((at, step?.between))).collect();
    let holds_it = |(at, [before, latest]): &(usize, [usize; 2])| before < at && at <= latest;
    assert_within(rate(&format!("{noise:?}: its span holds it"), &spans, holds_it), 0.95..=1.0);
}

#[rstest]
#[case::usual(USUAL, &[(60, 1.0)], 0.02)]
#[case::short(USUAL, &[(8, 1.0)], 0.02)]
#[case::with_an_odd_run(USUAL, &[(30, 1.0), (1, 2.0), (29, 1.0)], 0.02)]
#[case::heavy_tails(Noise::HeavyTails, &[(60, 1.0)], 0.13)]
#[case::wandering(Noise::Wandering, &[(60, 1.0)], 0.4)]
fn flat_histories_are_seldom_flagged(#[case] noise: Noise, #[case] stretches: &[(usize, f64)], #[case] most: f64) {
    let mut cluster = Cluster::new(noise);
    let steps: Vec<_> = (0..TRIALS).map(|_| cluster.steps(&levels(stretches))).collect();
    assert_within(rate(&format!("{noise:?}, {stretches:?}: flagged"), &steps, |steps| !steps.is_empty()), 0.0..=most);
}

#[rstest]
#[case::ten_percent(USUAL, 1.1, 0.0, 0.95, 14.0)]
#[case::five_percent(USUAL, 1.05, 0.0, 0.93, 30.0)]
#[case::heavy_tails(Noise::HeavyTails, 1.1, 0.0, 0.95, 16.0)]
#[case::noisier(Noise::Normal(0.05), 1.1, 0.0, 0.5, 40.0)]
#[case::with_doubled_runs(USUAL, 1.1, 0.03, 0.7, 25.0)]
fn the_first_bad_one_of_64_is_found(
    #[case] noise: Noise,
    #[case] slowdown: f64,
    #[case] odd_share: f64,
    #[case] least_right: f64,
    #[case] most_runs: f64,
) {
    let mut cluster = Cluster::new(noise);
    let search = |number: usize| (1 + number % 64, cluster.bisect(1 + number % 64, slowdown, odd_share));
    let (searches, what) =
        (Vec::from_iter((0..SEARCHES).map(search)), format!("bisect, {noise:?}, {slowdown}, {odd_share}"));
    let runs = searches.iter().map(|(_, (_, runs))| *runs).sum::<usize>() as f64 / SEARCHES as f64;
    println!("{what}: {runs:.1} runs");
    let wrong = rate(&format!("{what}: wrong"), &searches, |(truth, (found, _))| found.is_some_and(|it| it != *truth));
    assert_within(
        rate(&format!("{what}: right"), &searches, |(truth, (found, _))| *found == Some(*truth)),
        least_right..=1.0,
    );
    assert_within(wrong, 0.0..=0.05);
    assert_within(runs, 0.0..=most_runs);
}

#[test]
fn equal_ends_seldom_get_a_culprit() {
    let mut cluster = Cluster::new(USUAL);
    let searches: Vec<_> = (0..SEARCHES).map(|_| cluster.bisect(1, 1.0, 0.0)).collect();
    println!("bisect, equal ends: {:.1} runs", searches.iter().map(|it| it.1).sum::<usize>() as f64 / SEARCHES as f64);
    assert_within(rate("bisect, equal ends: a culprit", &searches, |(found, _)| found.is_some()), 0.0..=0.01);
}

/// Counts and rounded figures repeat exactly, which leaves no noise to divide by.
#[test]
fn series_without_noise_are_judged_without_a_panic_or_a_pass_by_accident() {
    let (mut cluster, mut rng) = (Cluster::new(Noise::Normal(0.0)), Xoshiro256PlusPlus::seed_from_u64(1));
    for _ in 0..TRIALS {
        let (length, kinds) = (rng.random_range(1..14), rng.random_range(1..=5));
        let series: Vec<_> = (0..length).map(|_| [1.0, 1.02, 2.0, 1e-9, 0.0][rng.random_range(0..kinds)]).collect();
        assert_ne!(cluster.tonight(&series, 5.0), Outcome::Pass, "{series:?}");
        assert!(cluster.steps(&series).iter().all(|step| step.change_pct.is_finite()), "{series:?}");
        let history = cluster.nights(&series).runs;
        assert_eq!(cluster.pairs(&history, &[1.0; 3], &[1.0; 3]).outcome, Outcome::Pass, "{series:?}");
    }
    assert_eq!(cluster.bisect(40, 1.1, 0.0).0, Some(40));
}
