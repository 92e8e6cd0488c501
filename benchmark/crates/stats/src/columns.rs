//! Records as columns. Row `i` of every column is the same attempt.

use brixbench_model::LoadClass;
use ndarray::Axis;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use brixbench_model::{Failure, FailureClass, Limit, LimitedMetric, Record, RequestPhase};
use ndarray::{Array1, ArrayView1, Zip};

use crate::cache_misses::{Pods, Prompt};
use crate::output::Output;
use crate::probes::CodeWords;
use crate::ragged::{self, Ragged};

/// No time lies further from zero, which keeps all arithmetic on times in range.
const MAX_DAYS: u64 = 100;

#[derive(Debug)]
pub struct Columns {
    pub(crate) phase: Array1<RequestPhase>,
    pub(crate) succeeded: Array1<bool>,
    pub(crate) scheduled_ns: Array1<i64>,
    pub(crate) sent_ns: Array1<i64>,
    /// The end, where no token came. So is the next.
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
#[derive(Clone, Copy, Debug)]
pub(crate) struct Details {
    pub id: u64,
    pub class: Option<u8>,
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
    pub hidden_tokens: u32,
    /// With its client.
    pub connection: Option<(u32, u32)>,
}

impl Details {
    pub fn session(&self) -> SessionId {
        (self.class, self.id)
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
        Self::with_room_for(0, &[], records)
    }

    /// `most_gaps` may be far too many, since room that is never used takes no memory.
    pub(crate) fn with_room_for(
        most_gaps: usize,
        classes: &[LoadClass],
        records: impl IntoIterator<Item = Record>,
    ) -> Result<Self> {
        let (mut rows, mut gaps) = (Vec::new(), ragged::room_for(most_gaps));
        let (mut failures, mut texts, mut session_names) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let (mut prompts, mut code_words, mut pods) = (BTreeMap::new(), BTreeMap::new(), Pods::default());
        for (index, mut record) in records.into_iter().enumerate() {
            if record.failure.is_none() && record.first_token_ns.is_none() {
                record.failure = Some(Failure { class: FailureClass::Empty, message: "no token arrived".into() });
            }
            let class = (0..=u8::MAX).zip(classes).find(|(_, class)| record.class.as_ref() == Some(&class.name));
            let row = Row::new(&record, class.map(|(position, _)| position))?;
            prompts.extend(Prompt::of(&record, &mut pods).map(|prompt| (index, prompt)));
            code_words.extend(CodeWords::of(&record).map(|words| (index, words)));
            let name = record.session.filter(|_| record.phase == RequestPhase::Measured);
            session_names.extend(name.map(|name| (row.details.session(), name)));
            rows.push(row);
            gaps.extend_from_slice(&record.itl_us);
            ensure!(u32::try_from(gaps.len()).is_ok(), "the records hold over {} gaps between tokens", u32::MAX);
            failures.extend(record.failure.map(|failure| (index, failure)));
            texts.extend(record.text.map(|text| (index, text)));
        }
        let rows = Array1::from(rows);
        Ok(Self {
            phase: rows.map(|row| row.phase),
            succeeded: rows.map(|row| row.succeeded),
            scheduled_ns: rows.map(|row| row.scheduled_ns),
            sent_ns: rows.map(|row| row.sent_ns),
            first_token_ns: rows.map(|row| row.first_token_ns),
            last_token_ns: rows.map(|row| row.last_token_ns),
            end_ns: rows.map(|row| row.end_ns),
            output_tokens: rows.map(|row| row.output_tokens),
            later_tokens: rows.map(|row| row.later_tokens),
            is_buffered: false,
            itl_us: Ragged::new(gaps, rows.iter().map(|row| row.gaps)),
            details: rows.map(|row| row.details),
            failures,
            texts,
            session_names,
            prompts,
            code_words,
        })
    }

    /// A copy of one class's measured rows, without what only the result file shows.
    pub(crate) fn of_class(&self, class: u8) -> Self {
        let mut rows = self.rows(Some(RequestPhase::Measured));
        rows.retain(|&row| self.details[row].class == Some(class));
        let gaps = rows.iter().flat_map(|&row| self.itl_us.list(row)).copied().collect();
        let failures = rows.iter().enumerate().filter_map(|(new, row)| Some((new, self.failures.get(row)?.clone())));
        Self {
            phase: self.phase.select(Axis(0), &rows),
            succeeded: self.succeeded.select(Axis(0), &rows),
            scheduled_ns: self.scheduled_ns.select(Axis(0), &rows),
            sent_ns: self.sent_ns.select(Axis(0), &rows),
            first_token_ns: self.first_token_ns.select(Axis(0), &rows),
            last_token_ns: self.last_token_ns.select(Axis(0), &rows),
            end_ns: self.end_ns.select(Axis(0), &rows),
            output_tokens: self.output_tokens.select(Axis(0), &rows),
            later_tokens: self.later_tokens.select(Axis(0), &rows),
            is_buffered: false,
            itl_us: Ragged::new(gaps, rows.iter().map(|&row| self.itl_us.len_of(row))),
            details: self.details.select(Axis(0), &rows),
            failures: failures.collect(),
            texts: BTreeMap::new(),
            session_names: BTreeMap::new(),
            prompts: BTreeMap::new(),
            code_words: BTreeMap::new(),
        }
    }

    /// Every gap between token events, in microseconds.
    pub fn itl_values(&self) -> ArrayView1<'_, u32> {
        self.itl_us.values()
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

    fn start_ns(&self, row: usize, clock: Clock) -> i64 {
        match clock {
            Clock::Sent => self.sent_ns[row],
            Clock::Scheduled => self.scheduled_ns[row].min(self.sent_ns[row]),
        }
    }

    pub(crate) fn ttft_ms(&self, row: usize, clock: Clock) -> f64 {
        ms(self.first_token_ns[row] - self.start_ns(row, clock))
    }

    pub(crate) fn e2el_ms(&self, row: usize, clock: Clock) -> f64 {
        ms(self.last_token_ns[row] - self.start_ns(row, clock))
    }

    /// A reply of one token has none.
    pub(crate) fn tpot_ms(&self, row: usize) -> Option<f64> {
        let later_tokens = Some(self.later_tokens[row]).filter(|tokens| *tokens > 0 && !self.is_buffered)?;
        Some(ms(self.last_token_ns[row] - self.first_token_ns[row]) / f64::from(later_tokens))
    }

    pub(crate) fn meets(&self, row: usize, limits: &[Limit], clock: Clock) -> bool {
        limits.iter().all(|limit| match limit.metric {
            LimitedMetric::Ttft => self.ttft_ms(row, clock) <= limit.ms,
            LimitedMetric::Tpot => self.tpot_ms(row).is_none_or(|tpot| tpot <= limit.ms),
            LimitedMetric::E2el => self.e2el_ms(row, clock) <= limit.ms,
        })
    }

    /// All that a success delivered.
    pub(crate) fn reply(&self, row: usize) -> Output {
        Output { tokens: self.output_tokens[row].into(), chunks: self.itl_us.len_of(row) as u64 + 1 }
    }
}

struct Row {
    phase: RequestPhase,
    succeeded: bool,
    scheduled_ns: i64,
    sent_ns: i64,
    first_token_ns: i64,
    last_token_ns: i64,
    end_ns: i64,
    output_tokens: u32,
    later_tokens: u32,
    gaps: usize,
    details: Details,
}

impl Row {
    fn new(record: &Record, class: Option<u8>) -> Result<Self> {
        let &Record { id, scheduled_ns, admitted_ns, sent_ns, lag_ns, first_chunk_ns, first_answer_ns, .. } = record;
        let first_token_ns = record.first_token_ns.unwrap_or(record.end_ns);
        let last_token_ns = record.last_token_ns.unwrap_or(first_token_ns);
        let end_ns = record.end_ns.max(last_token_ns);
        let times =
            [scheduled_ns, admitted_ns, sent_ns, end_ns].into_iter().chain(first_chunk_ns).chain(first_answer_ns);
        let furthest = times.map(i64::unsigned_abs).max().unwrap_or(0);
        ensure!(
            furthest <= MAX_DAYS * 86_400_000_000_000,
            "request {id} has a time over {MAX_DAYS} days from the start"
        );
        ensure!([sent_ns, first_token_ns, last_token_ns].is_sorted(), "the times of request {id} run backwards");
        // A first chunk that already states the total of a longer stream has no running count.
        let is_running = |tokens: &u32| *tokens < record.output_tokens || record.itl_us.is_empty();
        let (counted, hidden_tokens) =
            (record.first_chunk_tokens.filter(is_running), record.hidden_tokens.unwrap_or(0));
        let first_tokens = counted.unwrap_or(1).max(hidden_tokens.saturating_add(1));
        Ok(Self {
            phase: record.phase,
            succeeded: record.failure.is_none(),
            scheduled_ns,
            sent_ns,
            first_token_ns,
            last_token_ns,
            end_ns,
            output_tokens: record.output_tokens,
            later_tokens: record.output_tokens.saturating_sub(first_tokens),
            gaps: record.itl_us.len(),
            details: Details {
                id,
                class,
                chain: record.chain.unwrap_or(0),
                turn: record.turn,
                session_requests: record.session_requests.unwrap_or(0),
                hashed_tokens: record.hashed_tokens.unwrap_or(0),
                ideal_cached_tokens: record.ideal_cached_tokens.unwrap_or(0),
                admitted_ns,
                lag_ns,
                first_chunk_ns,
                first_answer_ns,
                requested_input_tokens: record.requested_input_tokens,
                input_tokens: record.input_tokens,
                tokens_estimated: record.tokens_estimated,
                cached_tokens: record.cached_tokens,
                requested_output_tokens: record.requested_output_tokens,
                has_counted_first_chunk: counted.is_some(),
                hidden_tokens,
                connection: record.connection.map(|number| (record.client, number)),
            },
        })
    }
}
