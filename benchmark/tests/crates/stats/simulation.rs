//! How often the gate is wrong, with 2% noise between runs, a threshold of 5% and 12 comparisons.
//!
//! `cargo test --workspace --test crates stats::simulation -- --nocapture` prints the rates.

use std::ops::RangeInclusive;

use brixbench_model::Outcome;
use brixbench_stats::verdict::Comparison;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Distribution, Normal};

use crate::stats::support::comparison;

const TRIALS: usize = 1000;
const FAMILY: usize = 12;

/// The outcomes of each trial's comparisons, with pairs added as the harness adds them.
fn trials(slowdown: f64, looks: RangeInclusive<usize>) -> Vec<[Outcome; FAMILY]> {
    let (mut rng, noise) = (Xoshiro256PlusPlus::seed_from_u64(6), Normal::new(1.0, 0.02).unwrap());
    let mut pairs_run = 0;
    let mut outcome = |_| {
        let (mut old, mut new) = (Vec::new(), Vec::new());
        loop {
            old.push(100.0 * noise.sample(&mut rng));
            new.push(100.0 * slowdown * noise.sample(&mut rng));
            pairs_run += 1;
            if old.len() >= *looks.start() {
                let verdict =
                    Comparison { family: FAMILY, looks: looks.clone(), ..comparison("median_ttft_ms", &old, &new) }
                        .judge();
                if !verdict.needs_another_pair {
                    return verdict.outcome;
                }
            }
        }
    };
    let trials = (0..TRIALS).map(|_| std::array::from_fn(&mut outcome)).collect();
    println!(
        "slowdown {slowdown}, looks {looks:?}: {:.1} pairs a comparison",
        f64::from(pairs_run) / (TRIALS * FAMILY) as f64
    );
    trials
}

pub fn rate<T>(what: &str, items: &[T], holds: impl Fn(&T) -> bool) -> f64 {
    let rate = items.iter().filter(|item| holds(item)).count() as f64 / items.len() as f64;
    println!("{what}: {:.1}%", 100.0 * rate);
    rate
}

#[test]
fn the_flat_threshold_on_one_pair_cries_wolf() {
    let trials = trials(1.0, 1..=1);
    let rate = rate("one pair, trials with a false regression", &trials, |trial| trial.contains(&Outcome::Regression));
    assert!((0.35..0.45).contains(&rate));
}

#[test]
fn five_pairs_of_equal_arms_pass() {
    let trials = trials(1.0, 5..=5);
    assert!(
        rate("five pairs, trials with a false regression", &trials, |trial| trial.contains(&Outcome::Regression))
            <= 0.01
    );
    assert!(rate("five pairs, single passes", trials.as_flattened(), |outcome| *outcome == Outcome::Pass) >= 0.9);
}

#[test]
fn five_pairs_catch_a_slowdown_of_ten_percent() {
    let trials = trials(1.1, 5..=5);
    assert!(rate("five pairs, 10% caught", trials.as_flattened(), |outcome| *outcome == Outcome::Regression) >= 0.9);
}

#[test]
fn up_to_ten_pairs_of_equal_arms_all_pass_together() {
    let trials = trials(1.0, 5..=10);
    assert!(rate("up to ten pairs, all pass", &trials, |trial| *trial == [Outcome::Pass; FAMILY]) >= 0.9);
    assert!(rate("up to ten pairs, a false regression", &trials, |trial| trial.contains(&Outcome::Regression)) <= 0.01);
}

#[test]
fn looking_again_lets_no_more_through_at_the_threshold() {
    let trials = trials(1.05, 5..=10);
    assert!(rate("up to ten pairs, 5% passed", trials.as_flattened(), |outcome| *outcome == Outcome::Pass) <= 0.05);
}

#[test]
fn equal_arms_are_seldom_called_improved() {
    let (mut rng, noise) = (Xoshiro256PlusPlus::seed_from_u64(6), Normal::new(100.0, 2.0).unwrap());
    let mut is_improved = |_| {
        let [old, new]: [Vec<f64>; 2] = [(); 2].map(|()| (0..5).map(|_| noise.sample(&mut rng)).collect());
        Comparison { family: FAMILY, ..comparison("median_ttft_ms", &old, &new) }.judge().metrics[0].improved
    };
    let trials: Vec<[bool; FAMILY]> = (0..TRIALS).map(|_| std::array::from_fn(&mut is_improved)).collect();
    assert!(rate("five pairs, trials with a false improvement", &trials, |trial| trial.contains(&true)) <= 0.065);
}

/// The estimate is past the threshold by luck, and the slowdown is real.
#[test]
fn a_slowdown_just_under_the_threshold_is_sometimes_called_a_regression() {
    let trials = trials(1.04, 5..=10);
    let outcomes = trials.as_flattened();
    rate("up to ten pairs, 4% passed", outcomes, |outcome| *outcome == Outcome::Pass);
    assert!(
        rate("up to ten pairs, 4% called a regression", outcomes, |outcome| *outcome == Outcome::Regression) <= 0.22
    );
}
