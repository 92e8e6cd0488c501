//! From records to columns. Each thread fills the columns of one part of a file, and the parts are then joined.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use brixbench_model::{Failure, FailureClass, HeaderCounts, Record, RecordsHeader, RequestKind, RequestPhase};
use brixbench_store::records_file::{Frame, Gaps, Reader, Tail};
use rayon::prelude::*;

use super::{CodeWords, Columns, Details, Prompt, SessionId};
use crate::model_time;
use crate::ragged::Ragged;

/// No time lies further from zero, which keeps all arithmetic on times in range.
const MAX_DAYS: u64 = 100;

/// The names by which records state their class.
#[derive(Default)]
pub(crate) struct Classes<'a> {
    names: Vec<&'a str>,
    are_declared: bool,
}

impl<'a> Classes<'a> {
    pub fn of(header: &'a RecordsHeader) -> Self {
        Self { names: header.class_names(), are_declared: !header.options.classes.is_empty() }
    }
}

/// The fields are those of [`Columns`].
#[derive(Default)]
pub(crate) struct Builder {
    phase: Vec<RequestPhase>,
    succeeded: Vec<bool>,
    kind: Vec<RequestKind>,
    scheduled_ns: Vec<i64>,
    sent_ns: Vec<i64>,
    first_token_ns: Vec<i64>,
    last_token_ns: Vec<i64>,
    end_ns: Vec<i64>,
    output_tokens: Vec<u32>,
    later_tokens: Vec<u32>,
    itl_us: Ragged,
    details: Vec<Details>,
    failures: BTreeMap<usize, Failure>,
    texts: BTreeMap<usize, String>,
    session_names: BTreeMap<SessionId, String>,
    prompts: BTreeMap<usize, Prompt>,
    code_words: BTreeMap<usize, CodeWords>,
    header_counts: HeaderCounts,
}

impl Builder {
    pub fn of_records(mut records: Vec<Record>, classes: &Classes, speedup: f64) -> Result<Self> {
        let (mut builder, gaps) = (Self::default(), Gaps::take_from(&mut records)?);
        builder.add_batch(records, gaps, classes, speedup)?;
        Ok(builder)
    }

    /// All up to the first damaged batch, and how the file ends.
    pub fn of_file(mut reader: Reader, classes: &Classes, speedup: f64) -> Result<(Self, Tail)> {
        let frames: Vec<_> = std::iter::from_fn(|| reader.next_frame()).collect();
        let share = frames.len().div_ceil(rayon::current_num_threads()).max(1);
        let rows = frames.par_iter().map(Frame::most_records).sum();
        let parts: Vec<_> =
            frames.par_chunks(share).map(|frames| Self::of_frames(frames, rows, classes, speedup)).collect();
        let mut whole = Self::default();
        for part in parts {
            let (part, damage) = part?;
            whole = if whole.phase.is_empty() { part } else { whole.followed_by(part) };
            if let Some(tail) = damage {
                return Ok((whole, tail));
            }
        }
        Ok((whole, reader.tail().clone()))
    }

    pub fn finish(self) -> Result<(Columns, HeaderCounts)> {
        ensure!(self.itl_us.count() <= u32::MAX.into(), "the records hold over {} gaps between tokens", u32::MAX);
        let columns = Columns {
            phase: self.phase.into(),
            succeeded: self.succeeded.into(),
            kind: self.kind.into(),
            scheduled_ns: self.scheduled_ns.into(),
            sent_ns: self.sent_ns.into(),
            first_token_ns: self.first_token_ns.into(),
            last_token_ns: self.last_token_ns.into(),
            end_ns: self.end_ns.into(),
            output_tokens: self.output_tokens.into(),
            later_tokens: self.later_tokens.into(),
            details: self.details.into(),
            is_buffered: false,
            itl_us: self.itl_us,
            failures: self.failures,
            texts: self.texts,
            session_names: self.session_names,
            prompts: self.prompts,
            code_words: self.code_words,
        };
        Ok((columns, self.header_counts))
    }

    /// Room that is never used takes no memory, so each part has enough for all `rows`.
    fn of_frames(frames: &[Frame], rows: usize, classes: &Classes, speedup: f64) -> Result<(Self, Option<Tail>)> {
        let mut builder = Self {
            scheduled_ns: room_for(rows),
            sent_ns: room_for(rows),
            first_token_ns: room_for(rows),
            last_token_ns: room_for(rows),
            end_ns: room_for(rows),
            details: room_for(rows),
            ..Self::default()
        };
        for frame in frames {
            match frame.decode() {
                Ok((records, gaps)) => builder.add_batch(records, gaps, classes, speedup)?,
                Err(tail) => return Ok((builder, Some(tail))),
            }
        }
        Ok((builder, None))
    }

    fn followed_by(mut self, later: Self) -> Self {
        fn shifted<T>(rows: BTreeMap<usize, T>, by: usize) -> impl Iterator<Item = (usize, T)> {
            rows.into_iter().map(move |(row, value)| (row + by, value))
        }
        let before = self.phase.len();
        self.phase.extend(later.phase);
        self.succeeded.extend(later.succeeded);
        self.kind.extend(later.kind);
        self.scheduled_ns.extend(later.scheduled_ns);
        self.sent_ns.extend(later.sent_ns);
        self.first_token_ns.extend(later.first_token_ns);
        self.last_token_ns.extend(later.last_token_ns);
        self.end_ns.extend(later.end_ns);
        self.output_tokens.extend(later.output_tokens);
        self.later_tokens.extend(later.later_tokens);
        self.details.par_extend(later.details);
        self.itl_us.append(later.itl_us);
        self.session_names.extend(later.session_names);
        self.failures.extend(shifted(later.failures, before));
        self.texts.extend(shifted(later.texts, before));
        self.prompts.extend(shifted(later.prompts, before));
        self.code_words.extend(shifted(later.code_words, before));
        for (name, values) in later.header_counts {
            let counts = self.header_counts.entry(name).or_default();
            values.into_iter().for_each(|(value, count)| *counts.entry(value).or_default() += count);
        }
        self
    }

    fn add_batch(&mut self, mut records: Vec<Record>, mut gaps: Gaps, classes: &Classes, speedup: f64) -> Result<()> {
        if speedup != 1.0 {
            records.iter_mut().for_each(|record| model_time::convert(record, speedup));
            gaps = gaps.stretched(speedup);
        }
        for (row, record) in records.iter_mut().enumerate() {
            if record.failure.is_none() && record.first_token_ns.is_none() && record.kind == RequestKind::Streamed {
                record.failure = Some(Failure { class: FailureClass::Empty, message: "no token arrived".into() });
            }
            self.add_numbers(record, gaps.of(row).len(), classes)?;
            self.take_the_rest(record);
        }
        self.itl_us.push(gaps, records.len());
        Ok(())
    }

    fn add_numbers(&mut self, record: &Record, gaps: usize, classes: &Classes) -> Result<()> {
        let class = (0..=u8::MAX).zip(&classes.names).find(|(_, name)| record.class.as_deref() == Some(name));
        let reported_class = class.map(|(position, _)| position);
        let &Record { id, scheduled_ns, admitted_ns, sent_ns, lag_ns, first_chunk_ns, first_answer_ns, .. } = record;
        let first_token_ns = record.first_token_ns.or(record.last_token_ns).unwrap_or(record.end_ns);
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
        let is_running = |tokens: &u32| *tokens < record.output_tokens || gaps == 0;
        let (counted, hidden_tokens) =
            (record.first_chunk_tokens.filter(is_running), record.hidden_tokens.unwrap_or(0));
        let first_tokens = counted.unwrap_or(1).max(hidden_tokens.saturating_add(1));
        self.phase.push(record.phase);
        self.succeeded.push(record.failure.is_none());
        self.kind.push(record.kind);
        self.scheduled_ns.push(scheduled_ns);
        self.sent_ns.push(sent_ns);
        self.first_token_ns.push(first_token_ns);
        self.last_token_ns.push(last_token_ns);
        self.end_ns.push(end_ns);
        self.output_tokens.push(record.output_tokens);
        let has_interval = gaps > 0 || last_token_ns > first_token_ns;
        self.later_tokens.push(if has_interval { record.output_tokens.saturating_sub(first_tokens) } else { 0 });
        self.details.push(Details {
            id,
            class: reported_class.filter(|_| classes.are_declared),
            reported_class,
            is_cancelled: record.failure.is_some() && !record.has_failed(),
            fits_schema: record.fits_schema,
            input_sequences: record.input_sequences.unwrap_or(0),
            generated_images: record.generated_images.unwrap_or(0).try_into().unwrap_or(u8::MAX),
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
            has_met_a_limit: record.has_met_a_limit(),
            hidden_tokens,
            connection: record.connection.map(|number| (record.client, number)),
        });
        Ok(())
    }

    /// What only some rows have, for the row that was added last.
    fn take_the_rest(&mut self, record: &mut Record) {
        let row = self.phase.len() - 1;
        self.prompts.extend(Prompt::of(record).map(|prompt| (row, prompt)));
        self.code_words.extend(CodeWords::of(record).map(|words| (row, words)));
        self.failures.extend(record.failure.take().map(|failure| (row, failure)));
        self.texts.extend(record.text.take().map(|text| (row, text)));
        if record.phase == RequestPhase::Measured {
            self.session_names.extend(record.session.take().map(|name| (self.details[row].session(), name)));
            for (name, value) in record.headers.drain(..) {
                *self.header_counts.entry(name).or_default().entry(value).or_default() += 1;
            }
        }
    }
}

/// An empty vector for up to this many values, on huge pages where there are any, which spares most page faults.
fn room_for<T>(values: usize) -> Vec<T> {
    let mut room = Vec::<T>::new();
    // Without the room the vector grows as usual.
    let _ = room.try_reserve_exact(values);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = room.as_mut_ptr().cast::<u8>();
        let skipped = start.align_offset(HUGE_PAGE);
        if let Some(length) = (room.capacity() * size_of::<T>()).checked_sub(skipped) {
            // SAFETY: the range lies within the vector's own allocation, and this advice changes no contents.
            unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
        }
    }
    room
}
