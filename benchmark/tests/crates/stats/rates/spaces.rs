//! Made-up spaces of settings whose best point is known. Each seed moves the optimum, the cliffs and the baseline.

use std::collections::HashMap;

use brixbench_model::{Budget, CaseResult, Fault, Metric, RunKey, RunSeconds, StudyAxis, StudyPlan, StudyPoint};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Rng;
use super::noise::{Cluster, EQUAL};

/// Engines take this long to start and stop, and a whole load takes as long.
const START_S: f64 = 120.0;
const LOAD_S: f64 = 120.0;
/// A short trial reads this much less throughput, since its ramp and its drain weigh more.
const SHORT_BIAS: f64 = 0.97;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    EngineFlags,
    Ridge,
    Cliff,
    Parallelism,
    TwoPeaks,
    Switches,
    /// The next two had no part in choosing the method or any constant.
    Speculation,
    Disaggregation,
    Flat,
}

#[derive(Clone, Copy)]
pub struct Truth {
    /// This is the throughput for each GPU, which is the goal.
    pub goal: f64,
    /// This is the tail latency over its limit.
    usage: f64,
    crashes: bool,
    gpus: u32,
}

pub struct Space {
    pub plan: StudyPlan,
    pub truths: Vec<Truth>,
    positions: HashMap<String, usize>,
}

impl Truth {
    pub fn is_feasible(self) -> bool {
        !self.crashes && self.usage <= 1.0
    }
}

impl Shape {
    pub const USED: [Self; 6] =
        [Self::EngineFlags, Self::Ridge, Self::Cliff, Self::Parallelism, Self::TwoPeaks, Self::Switches];
    pub const HELD_OUT: [Self; 2] = [Self::Speculation, Self::Disaggregation];

    pub fn name(self) -> String {
        let name = match self {
            Self::EngineFlags => "Engine flags",
            Self::Ridge => "Ridge",
            Self::Cliff => "Cliff",
            Self::Parallelism => "Parallelism",
            Self::TwoPeaks => "Two peaks",
            Self::Switches => "Switches",
            Self::Speculation => "Speculation (held out)",
            Self::Disaggregation => "Disaggregation (held out)",
            Self::Flat => "All equal",
        };
        format!("{name}, {}", self.size())
    }

    pub fn size(self) -> usize {
        self.axes().iter().map(|(size, _)| size).product()
    }

    /// Gives each axis's size, and whether it is ordered.
    fn axes(self) -> &'static [(usize, bool)] {
        match self {
            Self::EngineFlags | Self::Flat => &[(6, true), (5, true), (4, true), (2, false)],
            Self::Ridge => &[(10, true), (10, true)],
            Self::Cliff => &[(8, true), (8, true), (8, true)],
            Self::Parallelism => &[(3, true), (5, true), (8, true)],
            Self::TwoPeaks => &[(10, true), (10, true), (10, true)],
            Self::Switches => &[(2, false), (2, false), (2, false), (2, false), (3, false), (4, true)],
            Self::Speculation => &[(6, true), (6, true), (3, false), (4, true)],
            Self::Disaggregation => &[(5, true), (6, true), (3, false), (2, false)],
        }
    }

    /// Each of `x` runs from 0 to 1 along its axis. Each of `r` is a draw from 0 to 1 that is fixed for the space.
    fn truth(self, x: &[f64], r: &[f64; 12]) -> Truth {
        let plain = |log: f64| Truth { goal: 1000.0 * log.exp(), usage: 0.5, crashes: false, gpus: 1 };
        let bowl = |axis: usize, centre: f64| -(x[axis] - centre).powi(2);
        match self {
            // Batches help until the KV cache is full, a quantised cache holds more, and large settings run out of memory.
            Self::EngineFlags => {
                let batch = (16.0 * 32_f64.powf(x[0])).min((60.0 + 120.0 * r[0]) * (1.0 + x[2]) * (1.0 + x[3]));
                let log = (batch / (batch + 30.0 + 40.0 * r[1])).ln()
                    + 0.5 * bowl(1, 0.3 + 0.5 * r[2])
                    + (0.1 * r[3] - 0.08) * x[3];
                let usage = (0.35 + batch / (300.0 + 300.0 * r[4])) * (0.8 + 0.4 * x[1]);
                Truth { usage, crashes: x[2] + 0.5 * x[1] + 0.3 * x[0] > 1.3 + 0.3 * r[5], ..plain(log) }
            }
            // Two settings have to rise together.
            Self::Ridge => {
                let along = bowl(0, 0.2 + 0.7 * r[0]);
                plain(0.8 * along + 2.0 * bowl(1, 0.1 + 0.2 * r[1] + (0.4 + 0.3 * r[2]) * x[0]))
            }
            // More is better, until the engine first thrashes and then crashes.
            Self::Cliff => {
                let (pressure, limit) = (x[0] + (0.5 + 0.5 * r[0]) * x[1], 0.9 + 0.4 * r[1]);
                let log = 0.5 * x[0].sqrt() + (0.2 + 0.3 * r[2]) * x[1].sqrt() + 0.6 * bowl(2, r[3]);
                Truth { crashes: pressure > limit + 0.2, ..plain(log - if pressure > limit { 0.5 } else { 0.0 }) }
            }
            // The GPUs of a replica, its batch size, and the client's concurrency, which needs no new engines.
            Self::Parallelism => {
                let (gpus, concurrency) = (4_f64.powf(x[0]), 8.0 * 32_f64.powf(x[2]));
                let batch = concurrency.min(16.0 * 16_f64.powf(x[1]));
                let step = (1.0 + batch / (20.0 + 30.0 * r[0])) / gpus.powf(0.7 + 0.2 * r[1]);
                let usage = step * concurrency / batch / (1.3 + 1.5 * r[2]);
                Truth {
                    usage,
                    gpus: gpus as u32,
                    crashes: gpus == 1.0 && x[1] == 1.0,
                    ..plain((batch / step / gpus).ln())
                }
            }
            // A broad peak hides a narrower one that is 12% higher, and one corner crashes.
            Self::TwoPeaks => {
                let distance = |first: usize| (0..3).map(|axis| bowl(axis, 0.15 + 0.7 * r[first + axis])).sum::<f64>();
                let log = (0.6 * distance(0)).max(0.12 + 2.0 * distance(3));
                Truth { crashes: x[0] + x[1] + x[2] > 2.5, ..plain(log) }
            }
            // Switches with effects of either sign, two pairs that interact, and one pair that crashes.
            Self::Switches => {
                let single: f64 = (0..4).map(|axis| (0.3 * r[axis] - 0.12) * x[axis]).sum();
                let pairs = (0.3 * r[4] - 0.15) * x[0] * x[1] + (0.3 * r[5] - 0.15) * x[2] * x[5];
                let log = single + pairs + 0.2 * r[6 + (2.0 * x[4]) as usize] + 0.4 * bowl(5, r[9]);
                Truth { crashes: x[3] == 1.0 && x[4] == 1.0, ..plain(log) }
            }
            // Draft tokens help small batches and slow large ones. The SLO limits the batch, and one drafter runs out of memory.
            Self::Speculation => {
                let (drafts, batch, drafter) = (5.0 * x[0], 8.0 * 16_f64.powf(x[1]), (2.0 * x[2]) as usize);
                let acceptance = 0.45 + 0.35 * r[drafter];
                let tokens = (1.0 - acceptance.powf(drafts + 1.0)) / (1.0 - acceptance);
                let step = 1.0 + 0.08 * drafts + batch * (1.0 + drafts) / (100.0 + 150.0 * r[3]);
                Truth {
                    usage: step / tokens / (1.02 + 0.3 * r[4]) * (1.0 + 0.1 * x[3]) * (0.8 + 0.4 * x[1]),
                    crashes: drafter == 2 && x[0] + x[1] > 1.2,
                    ..plain((batch * tokens / step).ln() + 0.3 * bowl(3, r[5]))
                }
            }
            // The slower of the prefill and decode pools sets the pace. Routing spares prefills, and one KV connector
            // crashes with many replicas.
            Self::Disaggregation => {
                let (prefills, decodes) = (1.0 + (4.0 * x[0]).round(), 1.0 + (5.0 * x[1]).round());
                let prefill = prefills * (0.8 + 1.5 * r[0]) * (1.0 + 0.4 * r[1 + (2.0 * x[2]) as usize]);
                let pace = (prefill.powi(-4) + decodes.powi(-4)).powf(-0.25);
                Truth {
                    gpus: (prefills + decodes) as u32,
                    crashes: x[3] == 1.0 && prefills + decodes > 6.0 + 3.0 * r[4],
                    ..plain((pace / (prefills + decodes)).ln() + (0.16 * r[5] - 0.06) * x[3])
                }
            }
            Self::Flat => plain(0.0),
        }
    }

    pub fn space(self, rng: &mut Rng) -> Space {
        let draws = std::array::from_fn(|_| rng.random());
        let extend = |points: Vec<Vec<usize>>, &(size, _): &(usize, bool)| {
            points.iter().flat_map(|point| (0..size).map(move |level| [&point[..], &[level]].concat())).collect()
        };
        let all = self.axes().iter().fold(vec![Vec::new()], extend);
        let place = |levels: &[usize]| {
            Vec::from_iter(levels.iter().zip(self.axes()).map(|(at, (size, _))| *at as f64 / (size - 1) as f64))
        };
        let truths: Vec<_> = all.iter().map(|levels| self.truth(&place(levels), &draws)).collect();
        let point = |(index, levels): (usize, Vec<usize>)| {
            let engines = if self == Self::Parallelism { index / 8 } else { index };
            StudyPoint { case: format!("p{index}"), levels, engines, gpus: truths[index].gpus }
        };
        let axis = |(index, &(size, is_ordered)): (usize, &(usize, bool))| StudyAxis {
            key: format!("key{index}"),
            values: (0..size).map(|level| level.to_string()).collect(),
            is_ordered,
        };
        let feasible: Vec<_> = (0..truths.len()).filter(|&point| truths[point].is_feasible()).collect();
        let plan = StudyPlan {
            name: "study".into(),
            case: "p".into(),
            goal: Metric::OutputThroughputPerGpu.to_string(),
            budget: Budget::Runs(0),
            axes: self.axes().iter().enumerate().map(axis).collect(),
            points: all.into_iter().enumerate().map(point).collect(),
            baseline: *feasible.choose(rng).unwrap(),
            has_slo: true,
            bounds: Vec::new(),
            capacity: None,
            can_shorten: true,
            status: None,
        };
        let positions = plan.points.iter().enumerate().map(|(index, point)| (point.case.clone(), index)).collect();
        Space { plan, truths, positions }
    }
}

/// Runs the points of a space, and counts the GPU time.
pub struct Lab<'a> {
    pub space: &'a Space,
    cluster: Cluster<'a>,
    running: Option<usize>,
    pub gpu_seconds: f64,
}

impl Space {
    pub fn position(&self, case: &str) -> usize {
        self.positions[case]
    }

    /// The grid runs each point once, and starts each set of engines once.
    pub fn grid_gpu_seconds(&self) -> f64 {
        let mut running = None;
        (0..self.truths.len())
            .map(|point| self.seconds(point, 1.0, &mut running))
            .map(|(it, gpus)| gpus * (it.start + it.load))
            .sum()
    }

    pub fn is_within_5_percent(&self, point: usize) -> bool {
        let best = self.truths.iter().filter(|truth| truth.is_feasible()).map(|truth| truth.goal).fold(0.0, f64::max);
        self.truths[point].is_feasible() && self.truths[point].goal >= 0.95 * best
    }

    fn seconds(&self, point: usize, share: f64, running: &mut Option<usize>) -> (RunSeconds, f64) {
        let (Truth { crashes, gpus, .. }, engines) = (self.truths[point], self.plan.points[point].engines);
        let start = if *running == Some(engines) { 0.0 } else { START_S };
        *running = (!crashes).then_some(engines);
        (RunSeconds { start, load: if crashes { 0.0 } else { share * LOAD_S } }, gpus.into())
    }
}

impl<'a> Lab<'a> {
    pub fn new(space: &'a Space, cluster: Cluster<'a>) -> Self {
        Self { space, cluster, running: None, gpu_seconds: 0.0 }
    }

    /// The goal has the noise of a real run's throughput, and the SLO that of its p99 E2EL. A short trial has more.
    pub fn run(&mut self, key: RunKey, share: Option<f64>, starts_afresh: bool) -> CaseResult {
        let point = self.space.position(&key.case);
        self.running.take_if(|_| starts_afresh);
        let (truth, (seconds, gpus)) =
            (self.space.truths[point], self.space.seconds(point, share.unwrap_or(1.0), &mut self.running));
        self.gpu_seconds += gpus * (seconds.start + seconds.load);
        let mut run = CaseResult {
            testcase: key,
            finished: true,
            seconds: Some(seconds),
            load_share: share,
            ..CaseResult::default()
        };
        if truth.crashes {
            run.faults.push(Fault::Aborted("out of memory".into()));
        } else {
            run.metrics = self.cluster.run(EQUAL).metrics;
            let luck = |key: &str| (run.metrics.named(key).unwrap() / 100.0).powf(share.unwrap_or(1.0).powf(-0.5));
            let goal = truth.goal * luck("output_throughput") * share.map_or(1.0, |_| SHORT_BIAS);
            let usage = truth.usage * luck("p99_e2el_ms");
            run.metrics.set(Metric::OutputThroughputPerGpu, goal);
            run.metrics.set(Metric::SloUsage, usage);
            run.metrics.set(Metric::Duration, seconds.load);
            run.metrics.meets_slo = Some(usage <= 1.0);
        }
        run.conclude();
        run
    }
}
