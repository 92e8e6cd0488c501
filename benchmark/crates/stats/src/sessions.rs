//! Requests that belong together, by session and by turn.

use std::collections::{BTreeMap, BTreeSet};

use brixbench_model::{GroupMetrics, LoadClass, RequestPhase, TurnMetrics};
use serde::Serialize;

use crate::columns::{Columns, SessionId, ms, seconds};
use crate::groups;

/// Later turns are few, and go in groups that double in size.
const SINGLE_TURNS: u32 = 16;

/// The measured rows of one session; at least one.
pub(crate) struct Session<'a> {
    columns: &'a Columns,
    id: SessionId,
    rows: Vec<usize>,
}

#[derive(Serialize)]
pub(crate) struct SessionMetrics<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    class: Option<&'a str>,
    id: u64,
    name: Option<&'a str>,
    chains: usize,
    planned: u32,
    failed: usize,
    start_s: f64,
    /// `None` unless every planned request succeeded.
    session_ms: Option<f64>,
    #[serde(flatten)]
    metrics: GroupMetrics,
}

pub(crate) fn of(columns: &Columns) -> Vec<Session<'_>> {
    let mut sessions = BTreeMap::<_, Vec<_>>::new();
    for row in rows_in_sessions(columns) {
        sessions.entry(columns.details[row].session()).or_default().push(row);
    }
    sessions.into_iter().map(|(id, rows)| Session { columns, id, rows }).collect()
}

pub(crate) fn by_turn(columns: &Columns) -> Vec<TurnMetrics> {
    let mut turns = BTreeMap::<_, Vec<_>>::new();
    for row in rows_in_sessions(columns).filter(|&row| columns.succeeded[row]) {
        let details = &columns.details[row];
        let first_turn = if details.turn < SINGLE_TURNS { details.turn } else { 1 << details.turn.ilog2() };
        turns.entry((details.chain > 0, first_turn)).or_default().push(row);
    }
    let metrics = |((of_children, first_turn), rows): (_, Vec<usize>)| TurnMetrics {
        of_children,
        first_turn,
        last_turn: rows.iter().map(|&row| columns.details[row].turn).fold(first_turn, u32::max),
        metrics: groups::metrics(columns, &rows),
    };
    turns.into_iter().map(metrics).collect()
}

fn rows_in_sessions(columns: &Columns) -> impl Iterator<Item = usize> {
    columns.rows(Some(RequestPhase::Measured)).into_iter().filter(|&row| columns.details[row].session_requests > 0)
}

impl<'a> Session<'a> {
    /// From its first request to its last token, pauses included. `None` unless every planned request succeeded.
    pub fn latency_ms(&self) -> Option<f64> {
        let end_ns = self.rows.iter().map(|&row| self.columns.last_token_ns[row]).max()?;
        (self.columns.successes(&self.rows).len() == self.planned() as usize).then(|| ms(end_ns - self.start_ns()))
    }

    pub fn metrics(&self, classes: &'a [LoadClass]) -> SessionMetrics<'a> {
        let Self { columns, id: (class, id), rows } = self;
        let successes = columns.successes(rows);
        SessionMetrics {
            class: class.map(|position| classes[usize::from(position)].name.as_str()),
            id: *id,
            name: columns.session_names.get(&self.id).map(String::as_str),
            chains: rows.iter().map(|&row| columns.details[row].chain).collect::<BTreeSet<_>>().len(),
            planned: self.planned(),
            failed: rows.len() - successes.len() - columns.count_cancelled(rows),
            start_s: seconds(self.start_ns()),
            session_ms: self.latency_ms(),
            metrics: groups::metrics(columns, &successes),
        }
    }

    fn planned(&self) -> u32 {
        self.columns.details[self.rows[0]].session_requests
    }

    fn start_ns(&self) -> i64 {
        self.rows.iter().map(|&row| self.columns.sent_ns[row]).min().unwrap_or(0)
    }
}
