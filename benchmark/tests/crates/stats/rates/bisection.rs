//! The search for the first bad one of 64 commits, within the default budget.

use brixbench_stats::experiment::Next;
use brixbench_stats::experiment::bisection::{Bisection, Measurement};
use rand::RngExt;

use super::noise::{Cluster, METRICS, Noise, median_ttft};
use super::{Rng, Table, mean, rate, trials};

const BUDGET: usize = 50;

#[derive(Clone, Copy)]
enum Mishap {
    None,
    /// Three runs in a hundred take twice as long.
    OddRuns,
    /// From a run in mid-search on, every run is as much slower as the step is.
    HostSlows,
}

/// Gives the culprit, and the number of runs.
fn bisect(noise: Noise, first_bad: usize, step: f64, mishap: Mishap, rng: &mut Rng) -> (Option<usize>, usize) {
    let bisection = Bisection {
        candidates: 65,
        skipped: Vec::new(),
        metric: Some(METRICS[0].into()),
        threshold_pct: 5.0,
        confirms: true,
    };
    let (slows_at, mut measurements) = (rng.random_range(4..10), Vec::new());
    let mut cluster = Cluster::new(noise, 0, rng);
    loop {
        let course = bisection.course(&measurements).unwrap();
        let (Next::Measure(candidate), ..BUDGET) = (course.advice.clone(), measurements.len()) else {
            return (course.culprit(), measurements.len());
        };
        let luck = match mishap {
            Mishap::OddRuns if cluster.rng.random_bool(0.03) => 2.0,
            Mishap::HostSlows if measurements.len() >= slows_at => step,
            _ => 1.0,
        };
        let result = cluster.run(median_ttft(luck * if candidate >= first_bad { step } else { 1.0 }));
        measurements.push(Measurement { candidate, result: Some(result) });
    }
}

#[test]
fn the_first_bad_one_of_64_is_found() {
    const USUAL: Noise = Noise::Normal(0.02);
    let mut table = Table::new("bisection", &["Noise", "Step"], &["Right", "Wrong", "Runs"]);
    for (noise, label, step, mishap, least_right) in [
        (USUAL, "10%", 1.1, Mishap::None, 95.0),
        (USUAL, "5%", 1.05, Mishap::None, 70.0),
        (USUAL, "10%, and 3% of the runs doubled", 1.1, Mishap::OddRuns, 65.0),
        (USUAL, "10%, and the host slows by 10% in mid-search", 1.1, Mishap::HostSlows, 0.0),
        (USUAL, "None", 1.0, Mishap::None, 0.0),
        (Noise::HeavyTails, "10%", 1.1, Mishap::None, 75.0),
        (Noise::Normal(0.05), "10%", 1.1, Mishap::None, 35.0),
    ] {
        let all = trials(192, |number, rng| (1 + number % 64, bisect(noise, 1 + number % 64, step, mishap, rng)));
        let right = rate(&all, |(truth, (found, _))| step > 1.0 && *found == Some(*truth));
        let wrong = rate(&all, |(_, (found, _))| found.is_some()) - right;
        let runs = mean(&all, |(_, (_, runs))| *runs as f64);
        table.row(&[&noise.name(), label], &[right, wrong], &[runs]).require(right >= least_right && wrong <= 2.0);
    }
    table.finish();
}
