//! The metrics of `bench_results.json`: those of `vllm bench serve` under its names, then ours.

mod file;
mod kinds;
mod signs;
mod totals;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use brixbench_model::{
    Arrivals, Dataset, ErrorCount, FailureClass, GATED_LATENCIES, Latency, LimitedMetric, Load, LoadOptions, Metric,
    Metrics, Rate, RecordsHeader, RequestPhase, Statistic, TAIL_PERCENTILES, requests_needed_for,
};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::file::ResultFile;
use self::totals::Totals;
use crate::columns::{Clock, Columns, Details, ms, quotient, seconds};
use crate::timeslices::{self, Distribution, Latencies, Method, Slicing, Timeslices};
use crate::vllm::DATE_FORMAT;
use crate::{model_time, sessions, timing, validity};

const SECOND_NS: i64 = 1_000_000_000;
const LISTED_ERRORS: usize = 10;
const ERROR_CHARS: usize = 300;

/// The metrics and the timeslices of a whole load, or of one class.
pub(crate) fn of(header: &RecordsHeader, columns: &mut Columns) -> Result<(Metrics, Timeslices)> {
    let successes = columns.successes(&columns.rows(Some(RequestPhase::Measured)));
    // A simulator's tokens come together whenever the machine is busy.
    let buffered = timing::buffered(columns, &successes).filter(|_| header.simulation.is_none());
    columns.is_buffered =
        buffered.is_some_and(|count| 2 * count > successes.iter().filter(|&&row| columns.is_streamed(row)).count());

    let slicing = slicing(header, &header.options);
    let timeslices = Timeslices::new(columns, &slicing, Method::Indexed)?;
    let mut metrics = metrics(header, columns, &slicing, &timeslices);
    if let Some(count) = buffered {
        metrics.set(Metric::RequestsBuffered, count);
    }
    Ok((metrics, timeslices))
}

fn slicing(header: &RecordsHeader, options: &LoadOptions) -> Slicing {
    let has_times = header.imported.as_ref().is_none_or(|imported| imported.has_queue_times);
    Slicing {
        phase: Some(RequestPhase::Measured),
        slice_duration_s: options.slice_duration,
        percentiles: options.metric_percentiles.clone(),
        limits: options.goodput.clone(),
        paced: has_times && Load::of(options).classes.iter().all(|class| class.arrivals != Arrivals::Unpaced),
        simulated: header.simulation.is_some(),
        classes: options.classes.iter().map(|class| slicing(header, &class.options)).collect(),
    }
}

fn metrics(header: &RecordsHeader, columns: &Columns, slicing: &Slicing, slices: &Timeslices) -> Metrics {
    let rows = columns.rows(slicing.phase);
    let successes = columns.successes(&rows);
    let began = rows.iter().map(|&row| columns.sent_ns[row]).fold(0, i64::min);
    let ended = rows.iter().map(|&row| columns.end_ns[row]).fold(began, i64::max);
    let metrics = header.imported.as_ref().map_or_else(Metrics::default, |imported| imported.summary.clone());
    let duration = metrics.number(Metric::Duration).unwrap_or(seconds(ended - began));

    let totals = Totals::of(columns, &successes);
    let mut calculation = Calculation { metrics, header, columns, slicing, slices, rows, successes, totals, duration };
    if header.imported.is_none() {
        calculation.settings(ended);
    }
    calculation.throughput();
    calculation.latencies();
    calculation.speed_per_user();
    calculation.schedule();
    if header.imported.is_none() {
        calculation.native_client();
        calculation.sessions();
    }
    calculation.errors();
    calculation.signs();
    calculation.kinds();
    calculation.metrics.simulated = Some(header.simulation.is_some());
    calculation.metrics.simulation = header.simulation;
    calculation.metrics
}

struct Calculation<'a> {
    metrics: Metrics,
    header: &'a RecordsHeader,
    columns: &'a Columns,
    slicing: &'a Slicing,
    slices: &'a Timeslices,
    rows: Vec<usize>,
    successes: Vec<usize>,
    totals: Totals,
    duration: f64,
}

fn rate_as_json(rate: Rate) -> Value {
    if rate.0.is_finite() { rate.0.into() } else { "inf".into() }
}

impl Calculation<'_> {
    fn set(&mut self, metric: Metric, value: impl Serialize) {
        self.metrics.set(metric, value);
    }

    /// Counts the requests that the client did not hang up on.
    fn awaited(&self) -> f64 {
        (self.successes.len() + self.slices.overall.error_count) as f64
    }

    /// Adds what is no measurement, such as a setting.
    fn describe(&mut self, key: &str, value: impl Serialize) {
        self.metrics.settings.insert(key.into(), json!(value));
    }

    fn settings(&mut self, ended_ns: i64) {
        let options = &self.header.options;
        let ended = model_time::wall_clock(self.header, ended_ns).ok();
        self.describe("date", ended.map(|ended| ended.strftime(DATE_FORMAT).to_string()));
        self.describe("endpoint_type", options.backend);
        self.describe("backend", options.backend);
        self.describe("label", &options.label);
        self.describe("model_id", &options.model);
        self.describe("tokenizer_id", options.tokenizer.as_ref().or(options.model.as_ref()));
        self.describe("num_prompts", self.header.planned.unwrap_or(self.rows.len() as u64));
        for (key, value) in options.metadata.iter().filter_map(|pair| pair.split_once('=')) {
            self.describe(key.trim(), value.trim());
        }
        let Load { classes } = Load::of(options);
        let caps = classes.iter().map(|class| class.options.max_concurrency.map(u64::from));
        self.describe(
            "request_rate",
            rate_as_json(Rate(classes.iter().map(|class| class.options.request_rate.0).sum())),
        );
        self.describe("burstiness", rate_as_json(options.burstiness));
        self.describe("max_concurrency", caps.sum::<Option<u64>>());
        if !options.classes.is_empty() {
            return;
        }
        if !options.rate_schedule.is_empty() {
            self.describe("rate_schedule", &options.rate_schedule);
        }
        if let Some(strategy) = options.ramp_up_strategy {
            self.describe("ramp_up_strategy", strategy);
            self.describe("ramp_up_start_rps", options.ramp_up_start_rps);
            self.describe("ramp_up_end_rps", options.ramp_up_end_rps);
        }
    }

    fn throughput(&mut self) {
        let Timeslices { overall, steady_state, .. } = self.slices;
        let (duration, completed) = (self.duration, self.successes.len());
        let (input_tokens, output_tokens) = (self.totals.input_tokens, overall.output_tokens);
        self.set(Metric::Duration, duration);
        self.set(Metric::Completed, completed);
        self.set(Metric::Failed, overall.error_count);
        self.set(Metric::TotalInputTokens, input_tokens);
        self.set(Metric::TotalOutputTokens, output_tokens);
        self.set(Metric::RequestThroughput, quotient(completed as f64, duration));
        // An imported file does not state its limits, so its goodput stands unless new ones are given.
        if self.header.imported.is_none() || !self.slicing.limits.is_empty() || self.columns.is_buffered {
            let good = self.slicing.good(self.columns, &self.successes);
            let (from_send, from_schedule) =
                good.map(|good| (good.from_send as f64, good.from_schedule as f64)).unzip();
            self.set(Metric::RequestGoodput, from_send.and_then(|good| quotient(good, duration)));
            self.set(Metric::RequestGoodputFromSchedule, from_schedule.and_then(|good| quotient(good, duration)));
            self.set(Metric::SloAttainment, from_schedule.and_then(|good| quotient(good, self.awaited())));
        }
        self.set(Metric::OutputThroughput, quotient(output_tokens as f64, duration));
        self.set(Metric::TotalTokenThroughput, quotient((input_tokens + output_tokens) as f64, duration));
        self.set(Metric::MaxOutputTokensPerS, self.peak_chunks_per_second());
        self.set(Metric::MaxConcurrentRequests, overall.max_concurrency);
        self.describe("rtfx", 0.0);
        self.set(Metric::SteadyRequestThroughput, steady_state.as_ref().map(|steady| steady.request_throughput));
        self.set(Metric::SteadyOutputThroughput, steady_state.as_ref().map(|steady| steady.output_throughput));
        let shown_tokens = output_tokens.saturating_sub(self.totals.hidden_tokens + self.totals.unstreamed_tokens);
        self.set(Metric::TokensPerChunk, quotient(shown_tokens as f64, overall.output_chunks as f64));
    }

    /// As in vLLM: token events, in whole seconds from the first success's start.
    fn peak_chunks_per_second(&self) -> Option<f64> {
        let Self { columns, successes, slices, .. } = self;
        let start = successes.iter().map(|&row| columns.sent_ns[row]).min()?;
        let peak = if slices.slice_duration_s == 1.0 && self.rows.iter().all(|&row| columns.sent_ns[row] >= start) {
            slices.timeslices.iter().map(|slice| slice.output_chunks).max()
        } else {
            let end = self.rows.iter().map(|&row| columns.end_ns[row]).fold(start + 1, i64::max);
            let edges: Vec<_> = (start..end + SECOND_NS).step_by(SECOND_NS as usize).collect();
            timeslices::arrivals(columns, successes, &edges, end - 1).iter().map(|arrived| arrived.chunks).max()
        };
        peak.map(|chunks| chunks as f64)
    }

    fn latencies(&mut self) {
        let Latencies { ttft_ms, tpot_ms, itl_ms, e2el_ms } = &self.slices.overall.metrics;
        self.set_latency(Latency::Ttft, ttft_ms);
        self.set_latency(Latency::Tpot, tpot_ms);
        let no_gaps = Distribution::default();
        let has_split_tokens = self.metrics.number(Metric::TokensPerChunk).is_some_and(validity::are_tokens_split);
        self.set_latency(Latency::Itl, if self.columns.is_buffered || has_split_tokens { &no_gaps } else { itl_ms });
        self.set_latency(Latency::E2el, e2el_ms);
        self.lower_tails();
    }

    /// A short run is judged by a lower percentile than p99, so it has those even where nobody asked for them.
    fn lower_tails(&mut self) {
        // Twice as many, so that the other arm of a comparison has them too.
        let is_short = (self.successes.len() as f64) < 2.0 * requests_needed_for(TAIL_PERCENTILES[0]);
        let (columns, lower) = (self.columns, &TAIL_PERCENTILES[1..]);
        let limited = [LimitedMetric::Ttft, LimitedMetric::Tpot, LimitedMetric::E2el];
        for (latency, limited) in GATED_LATENCIES.into_iter().zip(limited).filter(|_| is_short) {
            let values = self.successes.iter().filter_map(|&row| columns.limited_ms(row, limited, Clock::Sent));
            for (percent, value) in Distribution::of(values, lower).percentiles {
                self.set(Metric::Latency(Statistic::Percentile(percent), latency), value);
            }
        }
    }

    /// As InferenceX has it. An agent waits for whole replies, so there the time to the first token counts too.
    fn speed_per_user(&mut self) {
        let columns = self.columns;
        let ms_per_token = if self.header.options.dataset_name == Dataset::AgentTrace {
            let of_row = |&row: &usize| quotient(columns.e2el_ms(row, Clock::Sent), columns.output_tokens[row].into());
            Distribution::of(self.successes.iter().filter_map(of_row), &[90.0]).percentile(90.0)
        } else {
            self.metrics.number(Latency::Tpot.median())
        };
        self.set(Metric::OutputTokensPerSPerUser, ms_per_token.and_then(|ms| quotient(1e3, ms)));
    }

    fn set_latency(&mut self, latency: Latency, distribution: &Distribution) {
        self.set(latency.mean(), distribution.avg);
        self.set(latency.median(), distribution.percentile(50.0));
        self.set(Metric::Latency(Statistic::Std, latency), distribution.std);
        for &percent in &self.slicing.percentiles {
            self.set(Metric::Latency(Statistic::Percentile(percent), latency), distribution.percentile(percent));
        }
    }

    fn distribution(&self, rows: &[usize], value_ms: impl Fn(usize) -> Option<f64>) -> Distribution {
        Distribution::of(rows.iter().filter_map(|&row| value_ms(row)), &self.percents())
    }

    fn percents(&self) -> Vec<f64> {
        [self.slicing.percentiles.as_slice(), &[50.0, 99.0]].concat()
    }

    fn add_latency(&mut self, latency: Latency, value_ms: impl Fn(usize) -> Option<f64>) {
        self.set_latency(latency, &self.distribution(&self.successes, value_ms));
    }

    /// What the wait for a free slot hides from vLLM's metrics.
    fn schedule(&mut self) {
        let Self { columns, header, .. } = *self;
        let asked = |latency: Latency| header.options.percentile_metrics.iter().any(|asked| asked == latency.name());
        let queued_ms = |row: usize| ms(columns.details[row].admitted_ns - columns.scheduled_ns[row]);
        if asked(Latency::ClientQueueTime) {
            self.add_latency(Latency::ClientQueueTime, |row| Some(queued_ms(row)));
        }
        if asked(Latency::E2elIncludingClientQueue) {
            self.add_latency(Latency::E2elIncludingClientQueue, |row| {
                Some(queued_ms(row) + columns.e2el_ms(row, Clock::Sent))
            });
        }
        let (mut offered, mut achieved) = (None, None);
        if self.slicing.paced {
            self.add_latency(Latency::TtftFromSchedule, |row| columns.ttft_ms(row, Clock::Scheduled));
            self.add_latency(Latency::E2elFromSchedule, |row| Some(columns.e2el_ms(row, Clock::Scheduled)));
            // A later turn waits for the server, so only first turns are arrivals. One at zero ends no gap.
            let is_arrival = |details: &Details| (details.chain, details.turn) == (0, 0);
            let arrivals =
                || self.rows.iter().filter(|&&row| is_arrival(&columns.details[row]) && columns.scheduled_ns[row] > 0);
            let rate = |times: &ndarray::Array1<i64>| {
                quotient(arrivals().count() as f64, seconds(arrivals().map(|&row| times[row]).max()?))
            };
            (offered, achieved) = (rate(&columns.scheduled_ns), rate(&columns.sent_ns));
        }
        if let Some(rates) = self.rates_of_a_late_client() {
            (offered, achieved) = (Some(rates.0), Some(rates.1));
        }
        self.set(Metric::OfferedRequestRate, offered);
        self.set(Metric::AchievedRequestRate, achieved);
    }

    /// What only this project's client observes.
    fn native_client(&mut self) {
        let columns = self.columns;
        let (lag, connections) = rayon::join(
            || self.distribution(&self.rows, |row| Some(ms(columns.details[row].lag_ns))),
            || self.rows.iter().filter_map(|&row| columns.details[row].connection).collect::<BTreeSet<_>>(),
        );
        self.set_latency(Latency::ClientLag, &lag);
        self.set(Latency::ClientLag.p99(), lag.percentile(99.0));
        self.set(Metric::ClockSkewBoundMs, self.header.clock_skew_bound_ns.map(ms));
        if !connections.is_empty() {
            self.set(Metric::Connections, connections.len());
        }

        let totals = self.totals;
        if totals.with_own_first_chunk > 0 {
            self.add_first(Latency::FirstChunk, |details| details.first_chunk_ns);
        }
        if totals.with_own_first_answer > 0 {
            self.add_first(Latency::FirstAnswer, |details| details.first_answer_ns);
        }

        let (requested, served) = (totals.requested_input_tokens as f64, totals.compared_input_tokens as f64);
        self.set(Metric::InputLengthDrift, quotient(served - requested, requested));
        self.set(Metric::RequestsWithEstimatedTokens, totals.with_estimated_tokens);

        // vLLM leaves the count out where it is 0, so one report shows that the server reports at all.
        let cached = (totals.with_cached_count > 0).then_some(totals.cached_tokens);
        let input_tokens = totals.input_tokens as f64;
        self.set(Metric::TotalCachedTokens, cached);
        self.set(Metric::CachedTokenShare, cached.and_then(|cached| quotient(cached as f64, input_tokens)));
        if let Some(share) = quotient(totals.ideal_cached_tokens as f64, totals.hashed_tokens as f64) {
            self.set(Metric::IdealCachedTokenShare, share);
        }
    }

    fn sessions(&mut self) {
        let sessions = sessions::of(self.columns);
        if sessions.is_empty() {
            return;
        }
        let latencies: Vec<_> = sessions.iter().filter_map(sessions::Session::latency_ms).collect();
        self.set(Metric::Sessions, sessions.len());
        self.set(Metric::SessionsCompleted, latencies.len());
        self.set_latency(Latency::Session, &Distribution::of(latencies.into_iter(), &self.percents()));
        self.metrics.by_turn = Some(sessions::by_turn(self.columns));
    }

    /// Reports the time to some first event other than the first token.
    fn add_first(&mut self, latency: Latency, time: fn(&Details) -> Option<i64>) {
        let columns = self.columns;
        self.add_latency(latency, |row| time(&columns.details[row]).map(|time| ms(time - columns.sent_ns[row])));
    }

    fn errors(&mut self) {
        let mut by_class = BTreeMap::<_, u64>::new();
        let mut by_message = BTreeMap::<_, u64>::new();
        let failures = self.rows.iter().filter_map(|row| self.columns.failures.get(row));
        for failure in failures.filter(|failure| failure.class != FailureClass::Disconnected) {
            // The cause is on the last line of the Python tracebacks that vLLM keeps.
            let is_traceback = failure.message.starts_with("Traceback");
            let message =
                failure.message.trim().lines().next_back().filter(|_| is_traceback).unwrap_or(&failure.message);
            *by_class.entry(failure.class).or_default() += 1;
            *by_message.entry((failure.class, message.chars().take(ERROR_CHARS).collect::<String>())).or_default() += 1;
        }
        let mut commonest: Vec<_> = by_message.into_iter().collect();
        commonest.sort_by_key(|(_, count)| Reverse(*count));
        commonest.truncate(LISTED_ERRORS);
        let listed = commonest.into_iter().map(|((class, message), count)| ErrorCount {
            class: class.to_string(),
            message,
            count,
        });

        self.set(Metric::ErrorRate, quotient(self.slices.overall.error_count as f64, self.awaited()));
        // A result file of ours has the classes, which its arrays lack.
        if self.metrics.errors_by_class.is_none() {
            self.metrics.errors_by_class =
                Some(by_class.into_iter().map(|(class, n)| (class.to_string(), n)).collect());
            self.metrics.error_messages = Some(listed.collect());
        }
    }
}
