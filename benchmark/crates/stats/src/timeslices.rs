//! A run cut into windows of time: `timeslices.json` and `timeslices.csv`.
//!
//! There are two ways to fill a window. The mask path is the plain definition, and reads all values for every window.
//! The indexed path reads only a window's own. They must export the same bytes.

mod arrivals;
mod concurrency;
mod export;
mod indexed;
mod mask;

use anyhow::{Result, ensure};
use brixbench_model::{Limit, LimitedMetric, MAX_SLICES, RequestPhase};
use ndarray::Array1;
use serde::{Deserialize, Serialize};

pub(crate) use self::arrivals::arrivals;
use crate::columns::{Clock, Columns, reduce_where, rows_where, seconds};
pub use crate::distribution::Distribution;
use crate::output::Output;

const PERCENTS: [f64; 9] = [1.0, 5.0, 10.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeslices {
    pub simulated: bool,
    pub slice_duration_s: f64,
    pub overall: Window,
    /// From one median E2EL after the first start until the last start. `None` where that leaves no time.
    pub steady_state: Option<Window>,
    pub timeslices: Vec<Window>,
    /// Each class alone. Its slices begin with its own first request, and their times are the whole run's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<ClassSlices>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassSlices {
    pub name: String,
    pub timeslices: Vec<Window>,
}

/// `[start_s, end_s)`, in seconds from the first request's start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub start_s: f64,
    pub end_s: f64,
    /// False for a last slice that the end of the run cut short.
    pub is_complete: bool,
    /// Attempts that started here.
    pub request_count: usize,
    /// Those of them that failed.
    pub error_count: usize,
    /// Successes that ended here.
    pub completed_count: usize,
    /// Tokens of successes that arrived here.
    pub output_tokens: u64,
    /// The events that carried them.
    pub output_chunks: u64,
    pub request_throughput: f64,
    pub output_throughput: f64,
    /// Requests that started here and met every limit, per second. `None` without limits.
    pub goodput: Option<f64>,
    /// The same, with latency counted from the schedule where there is one.
    pub goodput_from_schedule: Option<f64>,
    /// Attempts in flight, weighted by time.
    pub avg_concurrency: f64,
    pub max_concurrency: u64,
    /// Of the successes that started here.
    pub metrics: Latencies,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latencies {
    pub ttft_ms: Distribution,
    pub tpot_ms: Distribution,
    pub itl_ms: Distribution,
    pub e2el_ms: Distribution,
}

#[derive(Clone, Debug, Default)]
pub struct Slicing {
    /// `None` takes every record, warm-up included.
    pub phase: Option<RequestPhase>,
    pub slice_duration_s: f64,
    /// On top of the nine that are always there.
    pub percentiles: Vec<f64>,
    pub limits: Vec<Limit>,
    /// Requests had times of their own to be sent at.
    pub paced: bool,
    pub simulated: bool,
    /// A class's requests are judged by its own `limits` and `paced`.
    pub classes: Vec<Slicing>,
}

#[derive(Clone, Copy, Debug)]
pub enum Method {
    Indexed,
    Mask,
}

pub fn check_slice_duration(seconds: f64) -> Result<()> {
    ensure!(
        seconds > 0.0 && seconds.is_finite(),
        "the slice duration must be a number of seconds over 0, not {seconds}"
    );
    Ok(())
}

/// The shortest slices, to the millisecond, of which this span has few enough.
pub(crate) fn shortest_slice_s(span_ns: i64) -> f64 {
    (seconds(span_ns) / MAX_SLICES as f64 * 1e3).ceil() / 1e3
}

impl Timeslices {
    pub fn new(columns: &Columns, slicing: &Slicing, method: Method) -> Result<Self> {
        let run = Run::new(columns, slicing)?;
        let edges = run.slice_edges()?;
        let steady = run.steady_state();
        let ((overall, steady_state), mut timeslices) = match method {
            Method::Indexed => indexed::Index::new(&run).windows(&edges, steady),
            Method::Mask => {
                let window = |edges: &[i64]| mask::window(&run, edges);
                let whole_run = (window(&[run.start, run.end]), steady.map(|edges| window(&edges)));
                (whole_run, edges.windows(2).map(window).collect())
            }
        };
        if let Some(last) = timeslices.last_mut() {
            last.is_complete = (run.end - run.start) % run.slice_ns == 0;
        }
        let Slicing { simulated, slice_duration_s, .. } = *slicing;
        Ok(Self { simulated, slice_duration_s, overall, steady_state, timeslices, classes: Vec::new() })
    }

    /// Only every `step`th slice, by the mask path, which is too slow for all of a long run.
    pub fn sample_by_mask(columns: &Columns, slicing: &Slicing, step: usize) -> Result<Vec<Window>> {
        let run = Run::new(columns, slicing)?;
        Ok(run.slice_edges()?.windows(2).step_by(step).map(|edges| mask::window(&run, edges)).collect())
    }
}

/// The records in scope and the time that they span.
struct Run<'a> {
    columns: &'a Columns,
    slicing: &'a Slicing,
    in_scope: Array1<bool>,
    /// The same as row numbers.
    rows: Vec<usize>,
    successes: Vec<usize>,
    percents: Vec<f64>,
    slice_ns: i64,
    start: i64,
    last_start: i64,
    end: i64,
}

/// What happened within a window, whenever the requests began.
#[derive(Clone, Copy, Default)]
struct Traffic {
    completed: usize,
    arrived: Output,
    in_flight: InFlight,
}

#[derive(Clone, Copy, Default)]
struct InFlight {
    /// Summed over attempts.
    total_ns: i128,
    /// The most attempts at one time.
    peak: u64,
}

impl<'a> Run<'a> {
    fn new(columns: &'a Columns, slicing: &'a Slicing) -> Result<Self> {
        check_slice_duration(slicing.slice_duration_s)?;
        if let Some(percent) = slicing.percentiles.iter().find(|percent| !(0.0..=100.0).contains(*percent)) {
            anyhow::bail!("a percentile must be between 0 and 100, not {percent}");
        }
        let mut percents = [&PERCENTS, slicing.percentiles.as_slice()].concat();
        percents.sort_by(f64::total_cmp);
        percents.dedup();

        let in_scope = columns.in_phase(slicing.phase);
        let rows = rows_where(&in_scope);
        let successes = rows_where(&(&in_scope & &columns.succeeded));
        let start = reduce_where(&in_scope, &columns.sent_ns, i64::min).unwrap_or(0);
        let last_start = reduce_where(&in_scope, &columns.sent_ns, i64::max).unwrap_or(0);
        let end = reduce_where(&in_scope, &columns.end_ns, i64::max).map_or(1, |end| end.max(last_start + 1));
        let slice_ns = ((slicing.slice_duration_s * 1e9).round() as i64).max(1);
        Ok(Self { columns, slicing, in_scope, rows, successes, percents, slice_ns, start, last_start, end })
    }

    fn slice_edges(&self) -> Result<Vec<i64>> {
        let span = self.end - self.start;
        let slices = if self.rows.is_empty() { 0 } else { (span - 1) / self.slice_ns + 1 };
        ensure!(
            slices <= MAX_SLICES,
            "a slice duration of {} s would cut this run of {:.1} s into {slices} slices, and the limit is \
             {MAX_SLICES}; use {} s or more",
            self.slicing.slice_duration_s,
            seconds(span),
            shortest_slice_s(span)
        );
        Ok((0..slices).map(|slice| self.start + slice * self.slice_ns).chain([self.end]).collect())
    }

    fn steady_state(&self) -> Option<[i64; 2]> {
        let columns = self.columns;
        let e2el = |&row: &usize| columns.last_token_ns[row] - columns.sent_ns[row];
        let mut latencies: Vec<_> = self.successes.iter().map(e2el).collect();
        let middle = latencies.len().checked_sub(1)? / 2;
        let start = self.start + *latencies.select_nth_unstable(middle).1;
        (start < self.last_start).then_some([start, self.last_start])
    }

    /// What happens at the very end of the run belongs to its last window.
    fn last_instant(&self) -> i64 {
        self.end - 1
    }

    fn window(&self, edges: &[i64], started: &[usize], itl_ms: Distribution, traffic: Traffic) -> Window {
        let Self { columns, slicing, percents, .. } = self;
        let length_ns = edges[1] - edges[0];
        let per_second = |count: f64| count / seconds(length_ns);
        let successes = columns.successes(started);
        let good = slicing.good(columns, &successes);
        Window {
            start_s: seconds(edges[0] - self.start),
            end_s: seconds(edges[1] - self.start),
            is_complete: true,
            request_count: started.len(),
            error_count: started.len() - successes.len() - columns.count_cancelled(started),
            completed_count: traffic.completed,
            output_tokens: traffic.arrived.tokens,
            output_chunks: traffic.arrived.chunks,
            request_throughput: per_second(traffic.completed as f64),
            output_throughput: per_second(traffic.arrived.tokens as f64),
            goodput: good.map(|good| per_second(good.from_send as f64)),
            goodput_from_schedule: good.map(|good| per_second(good.from_schedule as f64)),
            avg_concurrency: traffic.in_flight.total_ns as f64 / length_ns as f64,
            max_concurrency: traffic.in_flight.peak,
            metrics: Latencies {
                ttft_ms: Distribution::of(
                    successes.iter().filter_map(|&row| columns.ttft_ms(row, Clock::Sent)),
                    percents,
                ),
                tpot_ms: Distribution::of(successes.iter().filter_map(|&row| columns.tpot_ms(row)), percents),
                itl_ms,
                e2el_ms: Distribution::of(successes.iter().map(|&row| columns.e2el_ms(row, Clock::Sent)), percents),
            },
        }
    }
}

/// How many successes met every limit.
#[derive(Clone, Copy)]
pub(crate) struct Good {
    pub from_send: usize,
    pub from_schedule: usize,
}

impl Slicing {
    /// `None` without limits, or where one of them cannot be judged.
    pub(crate) fn good(&self, columns: &Columns, successes: &[usize]) -> Option<Good> {
        let all = || if self.classes.is_empty() { std::slice::from_ref(self) } else { &self.classes }.iter();
        let limits = || all().flat_map(|slicing| &slicing.limits);
        let lacks_pace = columns.is_buffered && limits().any(|limit| limit.metric == LimitedMetric::Tpot);
        limits().next().filter(|_| !lacks_pace)?;
        let mut good = Good { from_send: 0, from_schedule: 0 };
        for &row in successes {
            let Self { limits, paced, .. } = self.of_row(columns, row);
            let from_send = columns.meets(row, limits, Clock::Sent);
            // Without a schedule every request is due at once, and its wait says nothing about the server.
            let from_schedule = if *paced { columns.meets(row, limits, Clock::Scheduled) } else { from_send };
            good.from_send += usize::from(from_send);
            good.from_schedule += usize::from(from_schedule);
        }
        Some(good)
    }

    fn of_row(&self, columns: &Columns, row: usize) -> &Self {
        let class = if self.classes.is_empty() { None } else { columns.details[row].class };
        class.and_then(|class| self.classes.get(usize::from(class))).unwrap_or(self)
    }
}

impl Latencies {
    /// By their names in `bench_results.json`.
    pub fn named(&self) -> [(&'static str, &Distribution); 4] {
        [("ttft", &self.ttft_ms), ("tpot", &self.tpot_ms), ("itl", &self.itl_ms), ("e2el", &self.e2el_ms)]
    }
}
