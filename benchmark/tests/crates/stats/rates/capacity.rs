//! Capacity searches on queues with Poisson arrivals, whose true capacity a very long run shows.

use brixbench_model::{Capacity, CaseResult, Criteria, Evidence, Metric, Record, Searched, SweepPoint, Tolerance};
use brixbench_stats::assess::{ClientResults, assess};
use brixbench_stats::experiment::capacity::CapacitySearch;
use brixbench_stats::experiment::{CaseTrial, Experiment, Next};
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use serde_json::json;

use super::{Rng, Table, mean, rate, trials};
use crate::stats::support::analyze;

const SEARCH: Capacity = Capacity {
    over: Searched::Rate,
    min: 2.0,
    max: 64.0,
    precision_pct: 5.0,
    attainment_pct: 99.0,
    is_recorded: false,
};

/// The recording lasts this long. In its third quarter, it has a rate of 1 a second, and a third of that otherwise.
const RECORDING_S: f64 = 240.0;

/// A replica completes 20 requests a second at most. A request gets its only token when it has been served.
#[derive(Clone, Copy)]
struct Server {
    slots: usize,
    is_service_random: bool,
    limit_s: f64,
    traffic: Traffic,
}

#[derive(Clone, Copy)]
enum Traffic {
    /// The search sets the rate. This is the workload's own length.
    Steady { requests: u64 },
    /// The search sets the multiple of the recording.
    Recorded,
    /// The search sets the replicas, and each request goes to a random one.
    Shared { rate: f64, requests: u64 },
}

impl Server {
    fn capacity(self) -> Capacity {
        match self.traffic {
            Traffic::Steady { .. } => SEARCH,
            Traffic::Recorded => Capacity { over: Searched::Scale, ..SEARCH },
            Traffic::Shared { .. } => Capacity { over: Searched::Replicas, min: 1.0, max: 16.0, ..SEARCH },
        }
    }

    /// Gives the arrival and the end of each request. A recording starts again when it is over.
    fn serve(self, level: f64, rng: &mut Rng) -> impl Iterator<Item = (f64, f64)> {
        let replicas = if let Traffic::Shared { .. } = self.traffic { level as usize } else { 1 };
        let (mut now, mut free_at) = (0.0, vec![vec![0.0_f64; self.slots]; replicas]);
        std::iter::repeat_with(move || {
            let rate = match self.traffic {
                Traffic::Recorded if (4.0 * now / RECORDING_S) as u64 % 4 != 2 => level / 3.0,
                Traffic::Recorded | Traffic::Steady { .. } => level,
                Traffic::Shared { rate, .. } => rate,
            };
            now += rng.sample::<f64, _>(Exp1) / rate;
            let service = self.slots as f64 / 20.0 * if self.is_service_random { rng.sample(Exp1) } else { 1.0 };
            let replica = if replicas > 1 { rng.random_range(0..replicas) } else { 0 };
            let slot = free_at[replica].iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
            *slot = slot.max(now) + service;
            (now, *slot)
        })
    }

    fn truly_meets_the_slo(self, level: f64) -> bool {
        const COUNT: usize = 500_000;
        let is_late = |(sent, end): &(f64, f64)| end - sent > self.limit_s;
        self.serve(level, &mut Rng::seed_from_u64(0)).take(COUNT).filter(is_late).count() <= COUNT / 100
    }

    fn true_capacity(self) -> f64 {
        let (mut low, mut high) = (2.0, 20.0);
        for _ in 0..10 {
            let level = f64::midpoint(low, high);
            *(if self.truly_meets_the_slo(level) { &mut low } else { &mut high }) = level;
        }
        low
    }

    /// Sends a step as the client does, and assesses its records as the harness does.
    fn step(self, trial: &CaseTrial, rng: &mut Rng) -> CaseResult {
        let (over, level) = trial.load.unwrap();
        let (rate, requests) = match self.traffic {
            Traffic::Steady { requests } => (level, requests),
            Traffic::Recorded => (level / 2.0, (level / 2.0 * RECORDING_S) as u64),
            Traffic::Shared { rate, requests } => (rate, requests),
        };
        let planned = trial.length.map_or(0, |it| it.arrivals).max(requests);
        let (tolerance, mut missed_at, mut records) =
            (Tolerance { limits: Vec::new(), share: 0.01 }, Vec::new(), Vec::new());
        for (id, (sent, end)) in (0..planned).zip(self.serve(level, rng)) {
            if tolerance.is_hopeless(missed_at.partition_point(|time| *time <= sent) as u64, planned as f64) {
                break;
            }
            if end - sent > self.limit_s {
                missed_at.insert(missed_at.partition_point(|time| *time <= end), end);
            }
            let (sent_ns, end_ns) = ((sent * 1e9) as i64, (end * 1e9) as i64);
            let (first_token_ns, last_token_ns) = (Some(end_ns), Some(end_ns));
            let times = Record {
                scheduled_ns: sent_ns,
                admitted_ns: sent_ns,
                sent_ns,
                first_token_ns,
                last_token_ns,
                end_ns,
                ..Record::default()
            };
            records.push(Record { id, output_tokens: 1, ..times });
        }
        let goodput = json!([{"metric": "ttft", "ms": 1e3 * self.limit_s}]);
        let options = json!({"request-rate": rate.to_string(), "goodput": goodput, "slice-duration": 60});
        let analysis = analyze(json!({"options": options, "planned": planned}), &records);
        let criteria = Criteria { has_goodput_limits: true, search: Some(self.capacity()), ..Criteria::default() };
        let sweep = SweepPoint { case: "a".into(), values: [(over.flag().into(), level.to_string())].into() };
        let mut step = CaseResult { testcase: trial.key.clone(), sweep: Some(sweep), ..CaseResult::default() };
        assess(&ClientResults::Records(analysis.into()), &Evidence { criteria, ..Evidence::default() })
            .apply_to(&mut step);
        step
    }

    /// Gives the two bounds, the number of steps, and their minutes.
    fn search(self, rng: &mut Rng) -> [f64; 4] {
        let (search, mut steps) = (CapacitySearch { case: "a", capacity: self.capacity(), bounds: &[] }, Vec::new());
        while let Next::Measure(trial) = search.next(&steps).unwrap() {
            steps.push(self.step(&trial, rng));
        }
        let mut answer = CaseResult::default();
        search.conclude(&steps, &mut answer);
        let bound = |metric, otherwise| answer.metric(metric).unwrap_or(otherwise);
        let minutes = steps.iter().map(|step| step.metric(Metric::Duration).unwrap() / 60.0).sum();
        [
            bound(search.capacity.over.metric(), 0.0),
            bound(search.capacity.over.missed_metric(), SEARCH.max),
            steps.len() as f64,
            minutes,
        ]
    }
}

#[test]
#[ignore = "slow; run by cargo xtask e2e --full"]
fn slow_the_bounds_hold_the_true_capacity() {
    let figures = ["Bounds hold it", "Capacity too high", "Truth", "Capacity", "Upper bound", "Steps", "Minutes"];
    let mut table = Table::new("capacity", &["Server", "TTFT limit"], &figures);
    let steady = |requests| Traffic::Steady { requests };
    for (name, slots, is_service_random, limit_s, traffic) in [
        ("One slot, fixed service of 50 ms", 1, false, 0.25, steady(60)),
        ("The same", 1, false, 0.5, steady(60)),
        ("The same, with a workload of 3,000 requests", 1, false, 0.5, steady(3000)),
        ("The same, with 60 again", 1, false, 3.0, steady(60)),
        ("Eight slots, fixed service of 400 ms", 8, false, 1.0, steady(60)),
        ("The same, under a recording with a burst", 8, false, 1.0, Traffic::Recorded),
        ("One slot, random service of 50 ms", 1, true, 1.0, steady(60)),
        ("The same, under a recording with a burst", 1, true, 1.0, Traffic::Recorded),
    ] {
        let server = Server { slots, is_service_random, limit_s, traffic };
        let (truth, all) = (server.true_capacity(), trials(100, |_, rng| server.search(rng)));
        let (held, too_high) = (rate(&all, |it| it[0] <= truth && truth <= it[1]), rate(&all, |it| it[0] > truth));
        let [lower, upper, steps, minutes] = [0, 1, 2, 3].map(|position| mean(&all, |it| it[position]));
        let row =
            table.row(&[name, &format!("{limit_s} s")], &[held, too_high], &[truth, lower, upper, steps, minutes]);
        row.require(held >= 90.0 && upper / lower <= 3.0);
    }
    table.finish();
}

#[test]
#[ignore = "slow; run by cargo xtask e2e --full"]
fn slow_sizing_seldom_names_too_few_replicas_or_far_too_many() {
    let figures = ["Right", "Too few", "One too many", "More", "Steps"];
    let mut table = Table::new("sizing", &["Replica", "TTFT limit"], &figures);
    for (name, slots, is_service_random, limit_s) in [
        ("One slot, fixed service of 50 ms", 1, false, 0.25),
        ("The same", 1, false, 0.5),
        ("Eight slots, fixed service of 400 ms", 8, false, 1.0),
        ("One slot, random service of 50 ms", 1, true, 1.0),
    ] {
        let all = trials(100, |_, rng| {
            let traffic = Traffic::Shared { rate: rng.random_range(20.0..80.0), requests: 1000 };
            let server = Server { slots, is_service_random, limit_s, traffic };
            let truth = (2..).map(f64::from).find(|&replicas| server.truly_meets_the_slo(replicas)).unwrap();
            let [fewest, _, steps, _] = server.search(rng);
            (fewest - truth, steps)
        });
        let [right, too_few, one_more, more] = [0.0..=0.0, -16.0..=-1.0, 1.0..=1.0, 2.0..=16.0]
            .map(|range| rate(&all, |(surplus, _)| range.contains(surplus)));
        let row =
            table.row(&[name, &format!("{limit_s} s")], &[right, too_few, one_more, more], &[mean(&all, |it| it.1)]);
        row.require(too_few <= 5.0 && more <= 10.0);
    }
    table.finish();
}
