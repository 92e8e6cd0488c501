//! How another thread watches and stops a run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::BlockingRetryable;
use brixbench_model::{Limit, LimitedMetric, Note, Progress, Record, RequestPhase, Tolerance};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::clock;

pub const STOPPED: &str = "stopped before the measurement began";
pub const READY_PAUSE: Duration = Duration::from_millis(500);
/// How exact the live p99 is, as a factor.
const TTFT_STEP: f64 = 1.01;

/// A handle on one run. Clones share it.
#[derive(Clone, Default)]
pub struct Control {
    pub(crate) stop: CancellationToken,
    state: Arc<Mutex<State>>,
    /// Begins each line that is said through this handle.
    subject: String,
}

#[derive(Default)]
struct State {
    progress: Progress,
    zero: Option<i64>,
    /// Counts by step of [`TTFT_STEP`], which keeps a long run's p99 cheap.
    ttfts: BTreeMap<i32, u64>,
    notes: Vec<Note>,
    /// Each tolerance comes with the requests that have missed it.
    misses: Vec<(Tolerance, u64)>,
    /// These requests have no first token yet. They are followed only where there are tolerances.
    waiting: BTreeSet<Waiting>,
}

/// This identifies a request in flight. The one that has waited longest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Waiting {
    admitted_ns: i64,
    id: u64,
}

impl Waiting {
    pub fn of(record: &Record) -> Self {
        Self { admitted_ns: record.admitted_ns, id: record.id }
    }
}

impl State {
    /// Gives the TTFT that the slowest `percent` of the requests exceed.
    fn ttft_of_slowest(&self, percent: u64) -> Option<f64> {
        let (all, mut slower) = (self.ttfts.values().sum::<u64>(), 0);
        let found = self.ttfts.iter().rev().find(|(_, count)| {
            slower += **count;
            100 * slower > percent * all
        });
        found.map(|(step, _)| TTFT_STEP.powi(*step))
    }

    /// Counts the requests that have waited past a limit, since a long queue delays their ends by minutes.
    fn overdue(&self, tolerance: &Tolerance) -> u64 {
        let limits = tolerance.limits.iter().filter(|limit| limit.metric != LimitedMetric::Tpot);
        let Some(ms) = limits.map(|limit| limit.ms).reduce(f64::min) else { return 0 };
        let cutoff = Waiting { admitted_ns: clock::now() - clock::from_seconds(ms / 1e3), id: 0 };
        self.waiting.range(..cutoff).count() as u64
    }

    fn elapsed_s(&self) -> f64 {
        self.zero.map_or(0.0, |zero| (clock::now() - zero).max(0) as f64 / 1e9)
    }
}

impl Control {
    /// Ends the run. Requests in flight are recorded as cancelled.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// This client's counts. With several clients, they add up to the run's.
    pub fn progress(&self) -> Progress {
        let state = self.state.lock();
        Progress { p99_ttft_ms: state.ttft_of_slowest(1), elapsed_s: state.elapsed_s(), ..state.progress }
    }

    pub(crate) fn median_ttft_ms(&self) -> Option<f64> {
        self.state.lock().ttft_of_slowest(50)
    }

    /// So many requests have missed a tolerance that the rest of the load could not make up for them.
    pub(crate) fn is_hopeless(&self) -> bool {
        let state = self.state.lock();
        let Progress { planned, finished, in_flight, duration_s, .. } = state.progress;
        let at_this_pace =
            || (finished + in_flight) as f64 * duration_s.map_or(1.0, |seconds| (seconds / state.elapsed_s()).max(1.0));
        state.misses.iter().any(|(tolerance, misses)| {
            tolerance
                .is_hopeless(misses + state.overdue(tolerance), planned.map_or_else(at_this_pace, |all| all as f64))
        })
    }

    /// Lines for the user since the last call.
    pub fn take_notes(&self) -> Vec<Note> {
        std::mem::take(&mut self.state.lock().notes)
    }

    /// Tries again until `seconds` have passed, and gives the last error.
    pub(crate) fn retry<T>(&self, seconds: u64, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let deadline_ns = clock::now() + clock::from_seconds(seconds as f64);
        let pauses =
            std::iter::from_fn(|| Some(clock::until(deadline_ns).min(READY_PAUSE)).filter(|left| !left.is_zero()));
        let stop = self.stop.clone();
        let sleep = move |pause: Duration| _ = clock::wait_until(clock::now() + pause.as_nanos() as i64, &stop);
        let unless_stopped = || if self.is_stopped() { Err(anyhow!(STOPPED)) } else { attempt() };
        unless_stopped.retry(pauses).sleep(sleep).when(|_| !self.is_stopped()).call()
    }

    /// Gives a handle whose lines name a class.
    pub(crate) fn of_class(&self, class: Option<&str>) -> Self {
        Self { subject: class.map(|class| format!("class {class}: ")).unwrap_or_default(), ..self.clone() }
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        self.state.lock().notes.push(Note::Plain(self.subject.clone() + &note.into()));
    }

    pub(crate) fn warn(&self, warning: impl Into<String>) {
        self.state.lock().notes.push(Note::Warning(self.subject.clone() + &warning.into()));
    }

    pub(crate) fn begin(&self, zero: i64, planned: Option<u64>, duration_s: Option<f64>, tolerances: &[Tolerance]) {
        let mut state = self.state.lock();
        state.misses = tolerances.iter().map(|tolerance| (tolerance.clone(), 0)).collect();
        state.zero = Some(zero);
        (state.progress.planned, state.progress.duration_s) = (planned, duration_s);
    }

    pub(crate) fn count_start(&self, record: &Record, streams: bool) {
        if record.phase != RequestPhase::Measured {
            return;
        }
        let mut state = self.state.lock();
        state.progress.in_flight += 1;
        if streams && !state.misses.is_empty() {
            state.waiting.insert(Waiting::of(record));
        }
    }

    pub(crate) fn count_first_token(&self, request: Waiting) {
        self.state.lock().waiting.remove(&request);
    }

    pub(crate) fn count_end(&self, record: &Record) {
        if record.phase != RequestPhase::Measured {
            return;
        }
        let mut state = self.state.lock();
        state.waiting.remove(&Waiting::of(record));
        state.progress.in_flight -= 1;
        state.progress.finished += 1;
        state.progress.failed += u64::from(record.has_failed());
        for (tolerance, misses) in &mut state.misses {
            *misses += u64::from(record.has_failed() || tolerance.limits.iter().any(|it| is_over(record, *it)));
        }
        if let (None, Some(first_token)) = (&record.failure, record.first_token_ns) {
            let ttft_ms = (first_token - record.sent_ns) as f64 / 1e6;
            *state.ttfts.entry(ttft_ms.max(1e-3).log(TTFT_STEP).round() as i32).or_default() += 1;
        }
        if record.failure.is_none() {
            let events = record.itl_us.len() as u64 + u64::from(record.first_token_ns.is_some());
            state.progress.output_tokens += u64::from(record.output_tokens).max(events);
        }
    }
}

/// It times from the sending, which is never more than the analysis counts.
fn is_over(record: &Record, limit: Limit) -> bool {
    let Some(last) = record.last_token_ns.filter(|_| record.failure.is_none()) else { return false };
    let later_tokens = i64::from(record.output_tokens).max(record.itl_us.len() as i64 + 1) - 1;
    let ns = match (limit.metric, record.first_token_ns) {
        (LimitedMetric::Ttft, Some(first)) => first - record.sent_ns,
        (LimitedMetric::Tpot, Some(first)) => (last - first) / later_tokens.max(1),
        (LimitedMetric::E2el, _) => last - record.sent_ns,
        (_, None) => return false,
    };
    ns as f64 / 1e6 > limit.ms
}
