//! Recorded requests: bodies as they were sent, alone or in sessions, with or without their times.

pub mod body;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use brixbench_model::{Amount, Arrivals, Class, LoadOptions, display};
use brixbench_store::rows::{File, Row};
use rayon::prelude::*;
use serde_json::Value;
use serde_json::value::RawValue;

use super::selection::warn_of_default_count;
use super::skipped::{self, SkippedRows, Unsendable};
use super::trace::fields::{Fields, Time};
use super::trace::{self, Hashes, TracedPrompt};
use crate::prose::{Pass, Prose};
use crate::session::{Due, Message, Prompt, Recorded, Turn, tagged};
use crate::tokenizer::Tokenizer;
use crate::{Control, clock};

/// Seconds since 1970 in this century and the next. As milliseconds they would be weeks into a recording.
const UNIX_SECONDS: std::ops::Range<f64> = 1e9..1e10;
const MAX_DELAY_MS: f64 = 30.0 * 86_400_000.0;

pub struct RecordedSession {
    pub name: Option<String>,
    /// From the first session.
    pub time_s: f64,
    rows: Vec<Request>,
}

struct Request {
    line: usize,
    session: Option<String>,
    time: Option<Time>,
    /// From the first request, once all are read.
    time_s: Option<f64>,
    /// After the reply to the row before it.
    delay_s: f64,
    content: Content,
    max_tokens: Option<u32>,
}

enum Content {
    Body(Recorded),
    /// The user's next message.
    Text {
        text: String,
        tokens: u32,
    },
    /// The same, of which only the length is known.
    Length(TracedPrompt),
}

impl RecordedSession {
    pub fn requests(&self) -> u64 {
        self.rows.len() as u64
    }

    pub fn turns(&self, options: &LoadOptions, prose: &Prose, pass: Pass) -> Vec<Turn> {
        let turn = |(position, row): (usize, &Request)| {
            let said = |text| Prompt::Message(Message { system: None, text });
            let (prompt, tokens) = match &row.content {
                Content::Body(recorded) => (Prompt::Recorded(recorded.clone()), 0),
                Content::Text { text, tokens } => (said(text.clone()), *tokens),
                Content::Length(it) => (said(it.text(prose, pass, options.timed_trace_chunk_hash_size)), it.tokens),
            };
            let at_ns = row.time_s.map_or(0, |time_s| clock::from_seconds(time_s - self.time_s));
            let due = Due { think_ns: clock::from_seconds(row.delay_s), at_ns, ..Due::default() };
            Turn { due: if position > 0 { due } else { Due::default() }, ..Turn::new(prompt, tokens, row.max_tokens) }
        };
        let turns = self.rows.iter().enumerate().map(turn).collect();
        // Made-up text is salted as it is made.
        if self.rows.iter().all(Request::is_made_up) { turns } else { tagged(turns, prose.tag(pass)) }
    }
}

impl Request {
    fn is_made_up(&self) -> bool {
        matches!(self.content, Content::Length(_))
    }
}

/// Gives at least one session, in the order of sending. The class gains what the rows imply.
pub fn read(path: &Path, class: &mut Class, control: &Control) -> Result<Vec<RecordedSession>> {
    let file = File::read(path)?;
    let (mut rows, mut hashes, mut skips) = (Vec::new(), Hashes::default(), SkippedRows::default());
    for raw in file.rows()? {
        let line = file.line_of(raw);
        let read = file.parse(raw, |row| request(raw, row, line, rows.len() as u64, class, &mut hashes));
        rows.extend(skips.filter(read, || format!("line {line}"))?);
    }
    skips.report(path, "row", control)?;
    set_times(&mut rows, &class.options, control);
    adopt(&rows, class);
    class.options.validate().with_context(|| path.display().to_string())?;

    let held_requests = rows.len();
    let mut sessions = group(rows);
    if class.arrivals == Arrivals::Recorded {
        for RecordedSession { rows, time_s, .. } in &mut sessions {
            let advice = "`timestamp` is missing, though other rows have it; add it, or set --no-self-timed";
            *time_s = rows[0].time_s.with_context(|| format!("{}:{}: {advice}", path.display(), rows[0].line))?;
        }
        sessions.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
    }
    warn_of_default_count(class, sessions.len(), "requests or sessions", control);
    match class.amount {
        Amount::Seconds(seconds) => sessions.retain_mut(|session| {
            let late = session.rows.iter().position(|row| row.time_s.is_some_and(|time_s| time_s > seconds));
            session.rows.truncate(late.unwrap_or(usize::MAX));
            !session.rows.is_empty()
        }),
        Amount::Count(count) => sessions.truncate(count as usize),
    }
    let kept = || sessions.iter().flat_map(|session| &session.rows);
    let timing =
        trace::check_span(path, kept().filter_map(|row| row.time_s).fold(0.0, f64::max), "--time-scale", class)?;
    let grouping = match kept().count() {
        requests if requests == sessions.len() => String::new(),
        _ => format!(", in {}", display::count(sessions.len(), "session")),
    };
    control.note(format!("Requests: {} of the file's {held_requests}{grouping}{timing}", kept().count()));
    if let unlimited @ 1.. = kept().filter(|row| row.max_tokens.is_none() && !class.overrides_output_len()).count() {
        control.note(format!("Without a limit on the reply: {unlimited} of them; --output-len sets one"));
    }
    Ok(sessions)
}

pub fn count_texts(sessions: &mut [RecordedSession], tokenizer: &Tokenizer) -> Result<()> {
    sessions.par_iter_mut().flat_map_iter(|session| &mut session.rows).try_for_each(|row| {
        if let Content::Text { text, tokens } = &mut row.content {
            *tokens = tokenizer.count(text)?;
        }
        Ok(())
    })
}

fn request(
    raw: &RawValue,
    row: Row,
    line: usize,
    position: u64,
    class @ Class { options, .. }: &Class,
    hashes: &mut Hashes,
) -> Result<Request> {
    let (content, own_limit) = match body::find(raw, row, class.api)? {
        Some((recorded, limit)) => (Content::Body(recorded), limit),
        None if row.has("text_input") => {
            let text = row.find("text_input").map_or(Ok(""), |_| row.text("text_input"))?;
            ensure!(!text.is_empty(), Unsendable("`text_input` is empty".into()));
            (Content::Text { text: text.into(), tokens: 0 }, None)
        }
        None if row.has("input_length") => {
            (Content::Length(TracedPrompt::read(row, position, "input_length", options, hashes)?), None)
        }
        None => {
            let wanted = "a row needs `messages`, `prompt`, `input`, `body`, `payload`, `text_input` or `input_length`";
            return Err(row.get("messages").err().map_or_else(|| anyhow!(wanted), |error| error.context(wanted)));
        }
    };
    let recorded_length = row.first_of(&["output_length"]).map(|key| skipped::tokens(key, Fields::number(&row, key)?));
    let max_tokens = match class.prompts.output() {
        Some(tokens) => Some(tokens),
        None => recorded_length.transpose()?.or(own_limit),
    };
    let delay_ms = row.first_of(&["delay"]).map_or(Ok(0.0), |key| Row::number(row, key))?;
    ensure!((0.0..=MAX_DELAY_MS).contains(&delay_ms), "`delay` must be between 0 and 30 days, in milliseconds");
    let session = match row.find("session_id") {
        None => None,
        Some(Value::String(name)) => Some(name.trim().to_owned()).filter(|name| !name.is_empty()),
        Some(Value::Number(number)) => Some(number.to_string()),
        Some(_) => bail!("`session_id` must be text or a number"),
    };
    let time = row.first_of(&["timestamp"]).filter(|_| !options.no_self_timed).map(|key| row.time(key)).transpose()?;
    Ok(Request { line, session, time, time_s: None, delay_s: delay_ms / 1e3 * options.time_scale, content, max_tokens })
}

fn set_times(rows: &mut [Request], options: &LoadOptions, control: &Control) {
    let numbers =
        || rows.iter().filter_map(|row| if let Time::Number(number) = row.time? { Some(number) } else { None });
    let is_unix = numbers().next().is_some() && numbers().all(|number| UNIX_SECONDS.contains(&number));
    if is_unix {
        control.note("Timestamps: read as seconds since 1970, which they look like, and not as milliseconds");
    }
    let seconds = |row: &Request| row.time.map(|time| time.seconds(if is_unix { 1.0 } else { 1e-3 }));
    let first = rows.iter().filter_map(seconds).fold(f64::INFINITY, f64::min);
    for row in rows {
        row.time_s = seconds(row).map(|time_s| (time_s - first) * options.time_scale);
    }
}

/// Sets the options that the rows imply, so that the stored ones describe what was sent.
fn adopt(rows: &[Request], class: &mut Class) {
    let mut options = class.options.clone();
    options.self_timed |= rows.iter().any(|row| row.time.is_some());
    options.ignore_eos |= rows.iter().all(Request::is_made_up) && class.api.takes_ignore_eos();
    let api_of = |row: &Request| if let Content::Body(recorded) = &row.content { recorded.api } else { class.api };
    let api = api_of(&rows[0]);
    if api != class.api && rows.iter().all(|row| api_of(row) == api) {
        options.endpoint = class.endpoint_for(api);
        (options.backend, options.endpoint_type) = (api.into(), None);
    }
    *class = Class { name: class.name.take(), ..Class::of(&options) };
}

/// A log is often written as requests end, so a session's rows are put in order of time where all have one.
fn group(rows: Vec<Request>) -> Vec<RecordedSession> {
    let (mut sessions, mut positions) = (Vec::new(), HashMap::new());
    for mut row in rows {
        let name = row.session.take();
        let position = name.clone().map_or(sessions.len(), |name| *positions.entry(name).or_insert(sessions.len()));
        if position == sessions.len() {
            sessions.push(RecordedSession { name, time_s: 0.0, rows: Vec::new() });
        }
        sessions[position].rows.push(row);
    }
    for session in sessions.iter_mut().filter(|session| session.rows.iter().all(|row| row.time_s.is_some())) {
        session.rows.sort_by(|a, b| a.time_s.unwrap_or(0.0).total_cmp(&b.time_s.unwrap_or(0.0)));
    }
    sessions
}
