//! Records as columns. Row `i` of every column is the same attempt.

mod builder;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use anyhow::Result;
use brixbench_model::{Failure, Limit, LimitedMetric, POD_HEADERS, Record, RequestKind, RequestPhase};
use ndarray::{Array1, Axis, Zip};

pub(crate) use self::builder::{Builder, Classes};
use crate::output::Output;
use crate::ragged::Ragged;

/// Fewer rows are not worth a thread's while.
pub(crate) const ROWS_PER_TASK: usize = 1 << 15;

#[derive(Debug, Default)]
pub struct Columns {
    pub(crate) phase: Array1<RequestPhase>,
    pub(crate) succeeded: Array1<bool>,
    pub(crate) kind: Array1<RequestKind>,
    pub(crate) scheduled_ns: Array1<i64>,
    pub(crate) sent_ns: Array1<i64>,
    /// Where no token came, or all came in one piece, both token times are the attempt's end.
    pub(crate) first_token_ns: Array1<i64>,
    pub(crate) last_token_ns: Array1<i64>,
    pub(crate) end_ns: Array1<i64>,
    pub(crate) output_tokens: Array1<u32>,
    /// Those that were made after the first token event.
    pub(crate) later_tokens: Array1<u32>,
    /// Most replies arrived all at once, so the stream shows no pace.
    pub(crate) is_buffered: bool,
    pub(crate) itl_us: Ragged,
    pub(crate) details: Array1<Details>,
    pub(crate) failures: BTreeMap<usize, Failure>,
    pub(crate) texts: BTreeMap<usize, String>,
    pub(crate) session_names: BTreeMap<SessionId, String>,
    /// Of the rows whose prompts' kinship is known.
    pub(crate) prompts: BTreeMap<usize, Prompt>,
    /// Of the rows that asked for a code word, or whose replies held one.
    pub(crate) code_words: BTreeMap<usize, CodeWords>,
}

/// The position of a class among the options' classes, and that of an arrival in its schedule.
pub(crate) type SessionId = (Option<u8>, u64);

/// What only the summary of the whole run reads.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Details {
    pub id: u64,
    /// Its position among the classes that the options declare.
    pub class: Option<u8>,
    /// Its position among those, or else among the classes that a log's rows fall into.
    pub reported_class: Option<u8>,
    /// The client hung up on it.
    pub is_cancelled: bool,
    pub fits_schema: Option<bool>,
    pub input_sequences: u32,
    pub generated_images: u8,
    pub chain: u32,
    pub turn: u32,
    /// 0 for a lone request.
    pub session_requests: u32,
    pub hashed_tokens: u32,
    pub ideal_cached_tokens: u32,
    pub admitted_ns: i64,
    pub lag_ns: i64,
    pub first_chunk_ns: Option<i64>,
    pub first_answer_ns: Option<i64>,
    pub requested_input_tokens: u32,
    pub input_tokens: u32,
    pub tokens_estimated: bool,
    pub cached_tokens: Option<u32>,
    pub requested_output_tokens: Option<u32>,
    pub has_counted_first_chunk: bool,
    /// Its finish reason says that there was no room for more tokens.
    pub has_met_a_limit: bool,
    pub hidden_tokens: u32,
    /// The first number is the client, and the second its connection.
    pub connection: Option<(u32, u32)>,
}

impl Details {
    pub fn session(&self) -> SessionId {
        (self.class, self.id)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Prompt {
    pub key: u64,
    /// The key that it shares with, and how many tokens.
    pub shared: Option<(u64, u32)>,
    pub pod: Option<u64>,
}

impl Prompt {
    pub fn of(record: &Record) -> Option<Self> {
        let key = record.prompt_key?;
        let header = POD_HEADERS.iter().find_map(|wanted| record.headers.iter().find(|(name, _)| name == wanted));
        let pod = header.map(|(_, pod)| BuildHasherDefault::<DefaultHasher>::new().hash_one(pod));
        Some(Self { key, shared: record.shared_key.zip(record.shared_tokens), pod })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CodeWords {
    pub asked: Option<u32>,
    pub heard: Vec<u32>,
}

impl CodeWords {
    pub fn of(record: &Record) -> Option<Self> {
        let has_any = record.code_word.is_some() || !record.code_words_heard.is_empty();
        has_any.then(|| Self { asked: record.code_word, heard: record.code_words_heard.clone() })
    }
}

/// Where a request's latency is counted from.
#[derive(Clone, Copy)]
pub(crate) enum Clock {
    Sent,
    /// Includes the wait for a free slot, as a user would feel it.
    Scheduled,
}

pub(crate) fn ms(ns: i64) -> f64 {
    ns as f64 / 1e6
}

pub(crate) fn seconds(ns: i64) -> f64 {
    ns as f64 / 1e9
}

/// `None` where there is nothing to divide by.
pub(crate) fn quotient(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}

pub(crate) fn rows_where(mask: &Array1<bool>) -> Vec<usize> {
    mask.iter().enumerate().filter_map(|(row, &keep)| keep.then_some(row)).collect()
}

/// Reduces the times in a mask, without the copy that selecting them would make.
pub(crate) fn reduce_where(mask: &Array1<bool>, times: &Array1<i64>, pick: impl Fn(i64, i64) -> i64) -> Option<i64> {
    Zip::from(mask).and(times).fold(None, |so_far, &keep, &time| {
        if keep { Some(so_far.map_or(time, |so_far| pick(so_far, time))) } else { so_far }
    })
}

impl Columns {
    pub fn from_records(records: impl IntoIterator<Item = Record>) -> Result<Self> {
        Builder::of_records(records.into_iter().collect(), &Classes::default(), 1.0)?
            .finish()
            .map(|(columns, _)| columns)
    }

    /// A copy of one class's measured rows, without what only the result file shows.
    pub(crate) fn of_class(&self, class: u8) -> Self {
        let mut rows = self.rows(Some(RequestPhase::Measured));
        rows.retain(|&row| self.details[row].reported_class == Some(class));
        let failures = rows.iter().enumerate().filter_map(|(new, row)| Some((new, self.failures.get(row)?.clone())));
        Self {
            phase: self.phase.select(Axis(0), &rows),
            succeeded: self.succeeded.select(Axis(0), &rows),
            kind: self.kind.select(Axis(0), &rows),
            scheduled_ns: self.scheduled_ns.select(Axis(0), &rows),
            sent_ns: self.sent_ns.select(Axis(0), &rows),
            first_token_ns: self.first_token_ns.select(Axis(0), &rows),
            last_token_ns: self.last_token_ns.select(Axis(0), &rows),
            end_ns: self.end_ns.select(Axis(0), &rows),
            output_tokens: self.output_tokens.select(Axis(0), &rows),
            later_tokens: self.later_tokens.select(Axis(0), &rows),
            itl_us: self.itl_us.select(&rows),
            details: self.details.select(Axis(0), &rows),
            failures: failures.collect(),
            ..Self::default()
        }
    }

    /// The first start and the last end of the measured requests.
    pub(crate) fn measured_span(&self) -> (i64, i64) {
        let rows = self.rows(Some(RequestPhase::Measured));
        let first_start = rows.iter().map(|&row| self.sent_ns[row]).min().unwrap_or(0);
        (first_start, rows.iter().map(|&row| self.end_ns[row]).fold(first_start, i64::max))
    }

    /// Each row's gaps between token events, in microseconds.
    pub fn itl_lists(&self) -> Vec<&[u32]> {
        self.itl_us.lists(0..self.phase.len())
    }

    /// How many gaps have been read so far, counting repeats.
    pub fn values_visited(&self) -> u64 {
        self.itl_us.visited()
    }

    /// The mask of one phase, or of all.
    pub(crate) fn in_phase(&self, wanted: Option<RequestPhase>) -> Array1<bool> {
        self.phase.mapv(|phase| wanted.is_none_or(|wanted| phase == wanted))
    }

    /// The rows of one phase, or all.
    pub(crate) fn rows(&self, phase: Option<RequestPhase>) -> Vec<usize> {
        rows_where(&self.in_phase(phase))
    }

    /// The mask of the attempts that started within a span of time.
    pub(crate) fn started_within(&self, span: Range<i64>) -> Array1<bool> {
        self.sent_ns.mapv(|sent| span.contains(&sent))
    }

    pub(crate) fn successes(&self, rows: &[usize]) -> Vec<usize> {
        rows.iter().copied().filter(|&row| self.succeeded[row]).collect()
    }

    #[inline]
    fn start_ns(&self, row: usize, clock: Clock) -> i64 {
        match clock {
            Clock::Sent => self.sent_ns[row],
            Clock::Scheduled => self.scheduled_ns[row].min(self.sent_ns[row]),
        }
    }

    #[inline]
    pub(crate) fn is_streamed(&self, row: usize) -> bool {
        self.kind[row] == RequestKind::Streamed
    }

    /// Gives the wait for a first token, or for a reply that comes in one piece.
    pub(crate) fn wait_ms(&self, row: usize, clock: Clock) -> f64 {
        ms(self.first_token_ns[row] - self.start_ns(row, clock))
    }

    pub(crate) fn ttft_ms(&self, row: usize, clock: Clock) -> Option<f64> {
        self.is_streamed(row).then(|| self.wait_ms(row, clock))
    }

    pub(crate) fn count_cancelled(&self, rows: &[usize]) -> usize {
        rows.iter().filter(|&&row| !self.succeeded[row] && self.details[row].is_cancelled).count()
    }

    pub(crate) fn e2el_ms(&self, row: usize, clock: Clock) -> f64 {
        ms(self.last_token_ns[row] - self.start_ns(row, clock))
    }

    /// A reply that came in one event has none.
    pub(crate) fn tpot_ms(&self, row: usize) -> Option<f64> {
        let later_tokens = Some(self.later_tokens[row]).filter(|tokens| *tokens > 0 && !self.is_buffered)?;
        Some(ms(self.last_token_ns[row] - self.first_token_ns[row]) / f64::from(later_tokens))
    }

    #[inline]
    pub(crate) fn meets(&self, row: usize, limits: &[Limit], clock: Clock) -> bool {
        limits.iter().all(|limit| self.limited_ms(row, limit.metric, clock).is_none_or(|ms| ms <= limit.ms))
    }

    #[inline]
    pub(crate) fn limited_ms(&self, row: usize, metric: LimitedMetric, clock: Clock) -> Option<f64> {
        match metric {
            LimitedMetric::Ttft => self.ttft_ms(row, clock),
            LimitedMetric::Tpot => self.tpot_ms(row),
            LimitedMetric::E2el => Some(self.e2el_ms(row, clock)),
        }
    }

    /// All that a success delivered.
    pub(crate) fn reply(&self, row: usize) -> Output {
        Output {
            tokens: self.output_tokens[row].into(),
            chunks: self.itl_us.len_of(row) as u64 + u64::from(self.is_streamed(row)),
        }
    }
}
