//! How often a study finds the best point, and how honest its gain is.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use brixbench_model::{Budget, CaseResult, Metric, RunKey, Study, StudyPlan};
use brixbench_stats::experiment::{Experiment, Next, tuning};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::noise::{Cluster, Noise};
use super::spaces::{Lab, Shape, Space};
use super::{Rng, Table, mean, rate, trials};

/// A study may spend this share of the grid's GPU time.
const BUDGET_SHARE: f64 = 0.2;

struct Finding {
    study: Study,
    is_near_the_best: bool,
    misses_the_slo: bool,
    /// Of the grid's GPU time.
    spent_share: f64,
    /// A confirmed winner's bounds hold its true gain, or do not.
    holds_the_gain: Option<bool>,
}

/// Runs a study to its end, and gives its runs and their GPU time.
fn runs_of(space: &Space, plan: &StudyPlan, cluster: Cluster) -> (Vec<CaseResult>, f64) {
    let (mut lab, mut results) = (Lab::new(space, cluster), Vec::new());
    while let Next::Measure(trial) = plan.next(&results).unwrap() {
        let terms = trial.study.unwrap();
        results.push(lab.run(trial.key, terms.share, terms.starts_afresh));
    }
    (results, lab.gpu_seconds)
}

fn plan_with(space: &Space, share: f64) -> StudyPlan {
    StudyPlan { budget: Budget::GpuHours(share * space.grid_gpu_seconds() / 3600.0), ..space.plan.clone() }
}

fn tune(space: &Space, cluster: Cluster, share: f64) -> Finding {
    let (plan, budget_s) = (plan_with(space, share), share * space.grid_gpu_seconds());
    let (results, spent_s) = runs_of(space, &plan, cluster);
    assert!(spent_s <= budget_s || results.len() == 1, "{spent_s} of {budget_s}");
    let study = tuning::conclude(&plan, &results).unwrap();
    let winner = study.winner_case.as_ref().map_or(plan.baseline, |case| space.position(case));
    let gain_pct = 100.0 * (space.truths[winner].goal / space.truths[plan.baseline].goal - 1.0);
    Finding {
        is_near_the_best: space.is_within_5_percent(winner),
        misses_the_slo: !space.truths[winner].is_feasible(),
        spent_share: share * spent_s / budget_s,
        holds_the_gain: study
            .change
            .filter(|_| study.confirmed)
            .map(|it| (it.lower_pct..=it.upper_pct).contains(&gain_pct)),
        study,
    }
}

/// Runs the points that `next` names, each with a whole load and without any confirmation. It gets the result before.
///
/// Says for each of `shares` of the grid's GPU time whether the best result up to then was near the best point.
fn peer(
    space: &Space,
    cluster: Cluster,
    shares: &[f64],
    mut next: impl FnMut(Option<&CaseResult>) -> Option<usize>,
) -> Vec<bool> {
    let (mut lab, mut latest, mut best) = (Lab::new(space, cluster), None, (0.0, space.plan.baseline));
    let mut answer_at = |share: &f64| {
        while lab.gpu_seconds < share * space.grid_gpu_seconds()
            && let Some(point) = next(latest.as_ref())
        {
            let run = latest.insert(lab.run(RunKey::nth(&space.plan.points[point].case, 1), None, false));
            let goal = run.metric(Metric::OutputThroughputPerGpu).filter(|_| !run.metrics.misses_slo());
            best = goal.filter(|goal| *goal > best.0).map_or(best, |goal| (goal, point));
        }
        space.is_within_5_percent(best.1)
    };
    shares.iter().map(&mut answer_at).collect()
}

fn random_search(space: &Space, cluster: Cluster, shares: &[f64]) -> Vec<bool> {
    let mut order: Vec<_> = (0..space.truths.len()).collect();
    order.shuffle(&mut Rng::seed_from_u64(cluster.rng.random()));
    peer(space, cluster, shares, |_| order.pop())
}

fn table_of(name: &'static str, noise: Noise) {
    let figures = ["Within 5%", "Random search", "Misses the SLO", "GPU time", "Confirmed", "Bounds hold"];
    let mut table = Table::new(name, &["Space, points", "Studies"], &figures);
    for shape in [&Shape::USED[..], &Shape::HELD_OUT, &[Shape::Flat]].concat() {
        // A study of a large space takes a hundred times as long to simulate.
        let count = match shape.size() {
            ..=120 => 1000,
            121..=250 => 300,
            _ => 100,
        };
        let both = trials(count, |trial, rng| {
            let space = shape.space(rng);
            let random = random_search(&space, Cluster::new(noise, trial, rng), &[BUDGET_SHARE])[0];
            (tune(&space, Cluster::new(noise, trial, rng), BUDGET_SHARE), random)
        });
        let (ours, random) = (rate(&both, |(it, _)| it.is_near_the_best), rate(&both, |(_, it)| *it));
        let confirmed = rate(&both, |(it, _)| it.study.confirmed);
        let holds = rate(&both, |(it, _)| it.holds_the_gain != Some(false));
        let (unfit, spent) = (rate(&both, |(it, _)| it.misses_the_slo), mean(&both, |(it, _)| 100.0 * it.spent_share));
        table.row(&[&shape.name(), &count.to_string()], &[ours, random, unfit, spent, confirmed, holds], &[]);
        // The page names these shortfalls, and the check of its table keeps them from growing.
        let may_miss_often = matches!(shape, Shape::Parallelism | Shape::Speculation) && matches!(noise, Noise::H200);
        table.require((ours >= 90.0 || may_miss_often) && ours >= random);
        table.require(holds >= 90.0 && (shape != Shape::Flat || confirmed <= 5.0));
    }
    table.finish();
}

#[test]
#[ignore = "takes minutes; run by cargo xtask e2e --full"]
fn slow_studies_with_the_noise_of_an_h200() {
    table_of("studies-h200", Noise::H200);
}

mod under_real_noise {
    #[test]
    #[ignore = "takes minutes, and needs the public nightlies in BRIXBENCH_GPU_DATA_DIR; run by cargo xtask e2e --full"]
    fn slow_studies() {
        super::table_of("studies", super::Noise::Real);
    }
}

#[test]
fn a_few_studies_find_the_best_point_within_their_budget() {
    let findings =
        trials(10, |trial, rng| tune(&Shape::Ridge.space(rng), Cluster::new(Noise::H200, trial, rng), BUDGET_SHARE));
    assert!(rate(&findings, |it| it.is_near_the_best) >= 80.0);
}

#[test]
fn a_study_repeats_its_doubtful_points_and_still_leaves_most_of_a_large_budget() {
    let studies = trials(10, |trial, rng| {
        let space = Shape::Parallelism.space(rng);
        let (runs, spent_s) = runs_of(&space, &plan_with(&space, 10.0), Cluster::new(Noise::H200, trial, rng));
        let whole_trials = runs.iter().filter(|run| run.testcase.is_trial() && run.load_share.is_none());
        let mut cases: Vec<_> = whole_trials.map(|run| &run.testcase.case).collect();
        cases.sort();
        (cases.windows(2).any(|pair| pair[0] == pair[1]), spent_s / space.grid_gpu_seconds())
    });
    assert!(studies.iter().any(|(has_repeats, _)| *has_repeats), "{studies:?}");
    assert!(studies.iter().all(|(_, grids)| *grids < 3.0), "{studies:?}");
}

/// Gives the plan and the runs of a study that confirms a winner.
fn confirmed_study() -> (StudyPlan, Vec<CaseResult>, Study) {
    let rng = &mut Rng::seed_from_u64(0);
    let space = Shape::Ridge.space(rng);
    let plan = plan_with(&space, BUDGET_SHARE);
    let (runs, _) = runs_of(&space, &plan, Cluster::new(Noise::H200, 0, rng));
    let study = tuning::conclude(&plan, &runs).unwrap();
    assert!(study.confirmed, "{}", study.headline);
    (plan, runs, study)
}

#[test]
fn the_stored_pairs_name_the_winner_whichever_point_the_search_would_choose_today() {
    let (plan, mut runs, study) = confirmed_study();
    runs.retain(|run| !run.testcase.is_trial() || Some(&run.testcase.case) != study.winner_case.as_ref());
    let again = tuning::conclude(&plan, &runs).unwrap();
    assert_eq!((again.winner_case, again.change), (study.winner_case, study.change));
}

#[test]
fn a_study_names_a_point_that_is_nearly_as_good_as_its_winner() {
    let (plan, mut runs, study) = confirmed_study();
    let tie = |study: &Study| study.notes.iter().find(|note| note.contains("within 5% of the winner")).cloned();
    let runner_up = plan.describe(plan.points.iter().position(|it| it.case == study.ranking[1].case).unwrap());
    assert!(tie(&study).unwrap().starts_with(&format!("The search puts {runner_up} ")), "{:?}", study.notes);

    let arms = [study.winner_case.as_ref().unwrap(), &plan.points[plan.baseline].case];
    runs.retain(|run| arms.contains(&&run.testcase.case));
    assert_eq!(tie(&tuning::conclude(&plan, &runs).unwrap()), None);
}

#[test]
fn a_leader_that_was_left_unconfirmed_is_named_in_the_headline() {
    let (plan, mut runs, study) = confirmed_study();
    runs.retain(|run| run.testcase.is_trial());
    let leader = plan.describe(plan.points.iter().position(|it| Some(&it.case) == study.winner_case.as_ref()).unwrap());
    assert_eq!(
        tuning::conclude(&plan, &runs).unwrap().headline,
        format!("Keep what you have for now: {leader} may be better, but the study could not confirm it")
    );
}

/// Asks Optuna's TPE sampler, through `xtask/scripts/optuna_tpe.py`.
fn tpe(space: &Space, cluster: Cluster, shares: &[f64]) -> Vec<bool> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask/scripts/optuna_tpe.py");
    let mut python = Command::new(std::env::var_os("BRIXBENCH_OPTUNA_PYTHON").unwrap());
    let mut child = python.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut start = Some(json!({"axes": space.plan.axes, "seed": cluster.rng.random::<u32>()}));
    let answers = peer(space, cluster, shares, |latest| {
        let told =
            latest.map(|run| [Metric::OutputThroughputPerGpu, Metric::SloUsage].map(|metric| run.metric(metric)));
        writeln!(input, "{}", start.take().unwrap_or(json!(told))).unwrap();
        let levels: Vec<usize> = serde_json::from_str(&output.next().unwrap().unwrap()).unwrap();
        space.plan.points.iter().position(|point| point.levels == levels)
    });
    drop(input);
    assert!(child.wait().unwrap().success());
    answers
}

/// Prints the GPU time after which nine searches in ten have an answer within 5% of the best.
#[test]
#[ignore = "needs Optuna; run by cargo xtask bench tune"]
fn bench_against_the_peers() {
    const SHARES: [f64; 8] = [0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4];
    const SEEDS: usize = 20;
    println!("{:<32}{:>8}{:>16}{:>16}{:>16}", "Space, points", "Grid", "Random", "Optuna TPE", "brixbench");
    for shape in [&Shape::USED[..], &Shape::HELD_OUT].concat() {
        let grid_hours = mean(&trials(SEEDS, |_, rng| shape.space(rng).grid_gpu_seconds()), |seconds| seconds / 3600.0);
        let show = |share: Option<f64>| {
            share.map_or("over 40%".into(), |it| format!("{:.1} ({:.1}%)", it * grid_hours, 100.0 * it))
        };
        let [random, tpe] = [random_search, tpe].map(|search| {
            let answers =
                trials(SEEDS, |trial, rng| search(&shape.space(rng), Cluster::new(Noise::H200, trial, rng), &SHARES));
            show((0..SHARES.len()).find(|&index| rate(&answers, |it| it[index]) >= 90.0).map(|index| SHARES[index]))
        });
        let ours = SHARES.into_iter().find(|&share| {
            let findings =
                trials(SEEDS, |trial, rng| tune(&shape.space(rng), Cluster::new(Noise::H200, trial, rng), share));
            rate(&findings, |it| it.is_near_the_best) >= 90.0
        });
        println!("{:<32}{grid_hours:>8.1}{random:>16}{tpe:>16}{:>16}", shape.name(), show(ours));
    }
}
