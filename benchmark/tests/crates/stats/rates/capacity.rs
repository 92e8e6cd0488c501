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

/// It completes 20 requests a second at most. A request gets its only token when it has been served.
#[derive(Clone, Copy)]
struct Server {
    slots: usize,
    is_service_random: bool,
    limit_s: f64,
    /// The workload's own length.
    requests: u64,
}

impl Server {
    /// Gives the arrival and the end of each request.
    fn serve(self, rate: f64, rng: &mut Rng) -> impl Iterator<Item = (f64, f64)> {
        let (mut now, mut free_at) = (0.0, vec![0.0_f64; self.slots]);
        std::iter::repeat_with(move || {
            now += rng.sample::<f64, _>(Exp1) / rate;
            let service = self.slots as f64 / 20.0 * if self.is_service_random { rng.sample(Exp1) } else { 1.0 };
            let slot = free_at.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
            *slot = slot.max(now) + service;
            (now, *slot)
        })
    }

    fn true_capacity(self) -> f64 {
        const COUNT: usize = 500_000;
        let (mut low, mut high) = (2.0, 20.0);
        for _ in 0..10 {
            let (rate, mut rng) = (f64::midpoint(low, high), Rng::seed_from_u64(0));
            let misses = self.serve(rate, &mut rng).take(COUNT).filter(|(sent, end)| end - sent > self.limit_s).count();
            *(if misses <= COUNT / 100 { &mut low } else { &mut high }) = rate;
        }
        low
    }

    /// Sends a step as the client does, and assesses its records as the harness does.
    fn step(self, trial: &CaseTrial, rng: &mut Rng) -> CaseResult {
        let (rate, planned) = (trial.load.unwrap().1, trial.length.map_or(0, |it| it.arrivals).max(self.requests));
        let (tolerance, mut missed_at, mut records) =
            (Tolerance { limits: Vec::new(), share: 0.01 }, Vec::new(), Vec::new());
        for (id, (sent, end)) in (0..planned).zip(self.serve(rate, rng)) {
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
        let criteria = Criteria { has_goodput_limits: true, search: Some(SEARCH), ..Criteria::default() };
        let sweep = SweepPoint { case: "a".into(), values: [("request-rate".into(), rate.to_string())].into() };
        let mut step = CaseResult { testcase: trial.key.clone(), sweep: Some(sweep), ..CaseResult::default() };
        assess(&ClientResults::Records(analysis.into()), &Evidence { criteria, ..Evidence::default() })
            .apply_to(&mut step);
        step
    }

    /// Gives the two bounds, the number of steps, and their minutes.
    fn search(self, rng: &mut Rng) -> [f64; 4] {
        let (search, mut steps) = (CapacitySearch { case: "a", capacity: SEARCH, bounds: &[] }, Vec::new());
        while let Next::Measure(trial) = search.next(&steps).unwrap() {
            steps.push(self.step(&trial, rng));
        }
        let mut answer = CaseResult::default();
        search.conclude(&steps, &mut answer);
        let bound = |metric, otherwise| answer.metric(metric).unwrap_or(otherwise);
        let minutes = steps.iter().map(|step| step.metric(Metric::Duration).unwrap() / 60.0).sum();
        [
            bound(Metric::CapacityRequestRate, 0.0),
            bound(Metric::CapacityUpperBound, SEARCH.max),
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
    for (name, slots, is_service_random, limit_s, requests) in [
        ("One slot, fixed service of 50 ms", 1, false, 0.25, 60),
        ("The same", 1, false, 0.5, 60),
        ("The same, with a workload of 3,000 requests", 1, false, 0.5, 3000),
        ("The same, with 60 again", 1, false, 3.0, 60),
        ("Eight slots, fixed service of 400 ms", 8, false, 1.0, 60),
        ("One slot, random service of 50 ms", 1, true, 1.0, 60),
    ] {
        let server = Server { slots, is_service_random, limit_s, requests };
        let (truth, all) = (server.true_capacity(), trials(100, |_, rng| server.search(rng)));
        let (held, too_high) = (rate(&all, |it| it[0] <= truth && truth <= it[1]), rate(&all, |it| it[0] > truth));
        let [lower, upper, steps, minutes] = [0, 1, 2, 3].map(|position| mean(&all, |it| it[position]));
        let row =
            table.row(&[name, &format!("{limit_s} s")], &[held, too_high], &[truth, lower, upper, steps, minutes]);
        row.require(held >= 90.0 && upper / lower <= 3.0);
    }
    table.finish();
}
