use brixbench_load::schedule::arrivals;
use brixbench_model::Class;
use rstest::rstest;

use crate::load::support::options;

fn times(flags: &str, count: u64) -> Vec<f64> {
    arrivals(&Class::of(&options(flags)), count).collect()
}

const RAMP: &str = "--burstiness inf --ramp-up-start-rps 1 --ramp-up-end-rps 4 --ramp-up-strategy";

#[rstest]
#[case::all_at_once(String::new(), &[0.0, 0.0, 0.0])]
#[case::even("--request-rate 2 --burstiness inf".into(), &[0.5, 1.0, 1.5])]
#[case::duration_beats_the_count("--request-rate 2 --burstiness inf --duration 2.2".into(), &[0.5, 1.0, 1.5, 2.0])]
#[case::linear(format!("{RAMP} linear"), &[1.0, 1.4, 1.65])]
#[case::exponential(format!("{RAMP} exponential"), &[1.0, 1.5, 1.75])]
fn times_without_chance(#[case] flags: String, #[case] expected: &[f64]) {
    let rounded: Vec<_> = times(&flags, 3).iter().map(|time| (time * 1e9).round() / 1e9).collect();
    assert_eq!(rounded, expected);
}

#[rstest]
#[case::linear("linear", 2500)]
#[case::exponential("exponential", (3000.0 / 4_f64.ln()) as usize)]
fn a_ramp_over_a_duration_sends_the_integral_of_its_rate(#[case] strategy: &str, #[case] expected: usize) {
    let times = times(&format!("{RAMP} {strategy} --duration 1000"), 1);
    assert!(times.len().abs_diff(expected) <= 1, "{}", times.len());
    assert!((times[times.len() - 1] - times[times.len() - 2] - 0.25).abs() < 0.001);
}

#[rstest]
fn gaps_have_the_variance_of_their_gamma_shape(#[values(0.25, 1.0, 4.0)] shape: f64) {
    let times = times(&format!("--request-rate 10 --burstiness {shape}"), 100_000);
    assert!((times[99_999] - 10_000.0).abs() < 1e-6);
    let variance = times.windows(2).map(|pair| ((pair[1] - pair[0]) * 10.0 - 1.0).powi(2)).sum::<f64>() / 1e5;
    assert!((variance * shape - 1.0).abs() < 0.05, "{variance}");
}

#[test]
fn the_seed_fixes_the_times() {
    let [first, again, other] = [1, 1, 2].map(|seed| times(&format!("--request-rate 5 --seed {seed}"), 9));
    assert_eq!(first, again);
    assert_ne!(first, other);
}
