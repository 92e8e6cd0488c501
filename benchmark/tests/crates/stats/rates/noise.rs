//! Runs of a server whose true speed is known, under real and under made-up noise.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use brixbench_model::{CaseResult, Metric, Status};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::{Distribution, StandardNormal, StudentT};

use super::Rng;

pub const METRICS: [&str; 10] = [
    "median_ttft_ms",
    "median_tpot_ms",
    "median_e2el_ms",
    "output_throughput",
    "p90_ttft_ms",
    "p90_tpot_ms",
    "p90_e2el_ms",
    "p99_ttft_ms",
    "p99_tpot_ms",
    "p99_e2el_ms",
];
const THROUGHPUT: usize = 3;

/// A logarithm for each of the `METRICS`.
pub type Logs = [f64; 10];

pub const EQUAL: Logs = [0.0; 10];

pub fn median_ttft(factor: f64) -> Logs {
    slower(&["median_ttft_ms"], factor)
}

pub fn every_ttft(factor: f64) -> Logs {
    slower(&["median_ttft_ms", "p90_ttft_ms", "p99_ttft_ms"], factor)
}

pub fn slower(metrics: &[&str], factor: f64) -> Logs {
    METRICS.map(|metric| if metrics.contains(&metric) { factor.ln() } else { 0.0 })
}

pub fn sum(a: Logs, b: Logs) -> Logs {
    std::array::from_fn(|index| a[index] + b[index])
}

pub fn normal(rng: &mut Rng, deviations: Logs) -> Logs {
    deviations.map(|deviation| deviation * rng.sample::<f64, _>(StandardNormal))
}

pub fn result(logs: Logs, requests: u32) -> CaseResult {
    static PARSED: LazyLock<[Metric; 10]> = LazyLock::new(|| METRICS.map(|metric| metric.parse().unwrap()));
    let mut run = CaseResult { testcase: "case".into(), status: Status::Passed, ..CaseResult::default() };
    PARSED.iter().zip(logs).for_each(|(metric, log)| run.metrics.set(*metric, 100.0 * log.exp()));
    run.metrics.set(Metric::Completed, requests);
    run.metrics.set(Metric::Failed, 0);
    run.metrics.findings = Some(Default::default());
    run
}

/// Runs of one set-up, each as its distance from their mean.
pub struct Series {
    pub requests: u32,
    pub runs: Vec<Logs>,
}

type Row = BTreeMap<String, String>;

impl Series {
    fn of(rows: &[Row], requests: &str) -> Self {
        // The public nightlies have no throughput, so it mirrors TPOT.
        let log = |row: &Row, metric: &str| row.get(metric).map(|cell| cell.parse::<f64>().unwrap().ln());
        let logs = |row: &Row| METRICS.map(|metric| log(row, metric).unwrap_or(-log(row, METRICS[1]).unwrap()));
        let (runs, count) = (Vec::from_iter(rows.iter().map(logs)), rows.len() as f64);
        let centre = runs.iter().copied().fold(EQUAL, sum).map(|total| -total / count);
        // Distances from a sample's own mean are a little too small.
        let distances = runs.iter().map(|run| sum(*run, centre).map(|log| log * (count / (count - 1.0)).sqrt()));
        Self { requests: rows[0][requests].parse().unwrap(), runs: distances.collect() }
    }
}

/// Ten pairs of equal arms on one H200, in the order of their pairs.
static H200: LazyLock<Series> = LazyLock::new(|| {
    let rows =
        csv::Reader::from_reader(&include_bytes!("../../../h200/pairs.csv")[..]).into_deserialize().map(Result::unwrap);
    Series::of(&rows.collect::<Vec<_>>(), "requests")
});

/// The flat nights of the eleven series that had no part in choosing any constant.
pub static HELD_OUT: LazyLock<Vec<Series>> = LazyLock::new(|| {
    let file = Path::new(&std::env::var_os("BRIXBENCH_GPU_DATA_DIR").unwrap()).join("nightlies.csv");
    let mut rows: Vec<Row> = csv::Reader::from_path(file).unwrap().into_deserialize().map(Result::unwrap).collect();
    rows.retain(|row| row["gpu"].contains("A10G"));
    let all = rows.chunk_by(|a, b| (&a["model"], &a["num_prompts"]) == (&b["model"], &b["num_prompts"])).enumerate();
    // A checkerboard, so that both halves have every model and every rate.
    let held_out = all.filter(|(position, _)| (position + position / 4) % 2 == 1);
    let series: Vec<_> = held_out.map(|(_, nights)| Series::of(&nights[3..16], "num_prompts")).collect();
    assert_eq!(series.len(), 11);
    series
});

#[derive(Clone, Copy, PartialEq)]
pub enum Noise {
    Real,
    H200,
    Normal(f64),
    /// Normal noise of 2%, and three runs in ten on a host that is 10% slower.
    MixedHosts,
    /// Student's t with 3 degrees of freedom, which has a deviation of 3.5%.
    HeavyTails,
    /// Each run keeps 70% of the last one's luck.
    Wandering(f64),
}

impl Noise {
    pub const HARSH: [Self; 5] =
        [Self::H200, Self::Normal(0.05), Self::MixedHosts, Self::HeavyTails, Self::Wandering(0.04)];

    pub fn name(self) -> String {
        match self {
            Self::Real => "Real".into(),
            Self::H200 => "H200 pairs".into(),
            Self::Normal(deviation) => format!("Normal, {}%", 100.0 * deviation),
            Self::MixedHosts => "Mixed hosts".into(),
            Self::HeavyTails => "Heavy tails".into(),
            Self::Wandering(deviation) => format!("Wandering, {}%", 100.0 * deviation),
        }
    }
}

/// One trial's source of runs.
pub struct Cluster<'a> {
    pub noise: Noise,
    pub rng: &'a mut Rng,
    trial: usize,
    luck: Logs,
    /// The other run of an H200 pair.
    partner: Option<Logs>,
}

impl<'a> Cluster<'a> {
    pub fn new(noise: Noise, trial: usize, rng: &'a mut Rng) -> Self {
        let deviation = if let Noise::Wandering(deviation) = noise { deviation } else { 0.0 };
        Self { noise, luck: normal(rng, [deviation; 10]), rng, trial, partner: None }
    }

    pub fn run(&mut self, truth: Logs) -> CaseResult {
        let (rng, mut requests) = (&mut *self.rng, 1000);
        self.luck = match self.noise {
            Noise::Real => {
                let series = &HELD_OUT[self.trial % HELD_OUT.len()];
                requests = series.requests;
                *series.runs.choose(rng).unwrap()
            }
            Noise::H200 => {
                requests = H200.requests;
                // The arms are equal, so either run of a pair may be the baseline's.
                self.partner.take().unwrap_or_else(|| {
                    let position = rng.random_range(0..H200.runs.len());
                    self.partner = Some(H200.runs[position ^ 1]);
                    H200.runs[position]
                })
            }
            Noise::Normal(deviation) => normal(rng, [deviation; 10]),
            Noise::MixedHosts => {
                let mut host = [if rng.random_bool(0.3) { 1.1_f64.ln() } else { 0.0 }; 10];
                host[THROUGHPUT] *= -1.0;
                sum(host, normal(rng, [0.02; 10]))
            }
            Noise::HeavyTails => EQUAL.map(|_| 0.02 * StudentT::new(3.0).unwrap().sample(rng)),
            Noise::Wandering(deviation) => {
                sum(self.luck.map(|luck| 0.7 * luck), normal(rng, [deviation * 0.51_f64.sqrt(); 10]))
            }
        };
        result(sum(self.luck, truth), requests)
    }
}
