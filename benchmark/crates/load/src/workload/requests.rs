//! Recorded requests: bodies as they were sent, alone or in sessions, with or without their times.

pub mod body;
mod keys;
mod litellm;
mod mix;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use brixbench_api::Api;
use brixbench_model::{Amount, Arrivals, Class, Field, LoadOptions, display};
use brixbench_store::rows::{self, Row};
use rayon::prelude::*;
use serde_json::Value;

use self::body::{Bodies, Body};
use super::recording::{Entry, Place, Recording};
use super::replay;
use super::selection::warn_of_default_count;
use super::skipped::{self, Unsendable};
use super::trace::{Hashes, TracedPrompt};
use crate::prose::{Pass, Prose};
use crate::session::{Due, HangUp, Message, Prompt, Turn, tagged};
use crate::tokenizer::Tokenizer;
use crate::{Control, clock};

const MAX_DELAY_MS: f64 = 30.0 * 86_400_000.0;
const MAX_CLASS_CHARS: usize = 24;

pub struct Log {
    /// There is at least one, and they are in the order of sending.
    pub sessions: Vec<RecordedSession>,
    /// The classes that its rows fall into, if there are several.
    pub classes: Vec<String>,
}

pub struct RecordedSession {
    pub name: Option<String>,
    /// From the first session.
    pub time_s: f64,
    rows: Vec<Request>,
}

struct Request {
    place: Place,
    session: Option<String>,
    class: Option<Arc<str>>,
    /// From the first request, once all are read.
    time_s: Option<f64>,
    /// After the reply to the row before it.
    delay_s: f64,
    /// After it was sent.
    hang_up_s: Option<f64>,
    content: Content,
    max_tokens: Option<u32>,
}

enum Content {
    Body(Body),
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
            let said = |text| Prompt::Message(Message { system: None, text, images: Vec::new() });
            let (prompt, tokens) = match &row.content {
                Content::Body(body) => (Prompt::Recorded(body.recorded.clone()), 0),
                Content::Text { text, tokens } => (said(text.clone()), *tokens),
                Content::Length(it) => (said(it.text(prose, pass, options.timed_trace_chunk_hash_size)), it.tokens),
            };
            let at_ns = row.time_s.map_or(0, |time_s| clock::from_seconds(time_s - self.time_s));
            let due = Due { think_ns: clock::from_seconds(row.delay_s), at_ns, ..Due::default() };
            Turn {
                due: if position > 0 { due } else { Due::default() },
                hang_up: row.hang_up_s.map(|seconds| HangUp::AfterNs(clock::from_seconds(seconds))),
                class: row.class.clone(),
                ..Turn::new(prompt, tokens, row.max_tokens)
            }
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

    fn api(&self, class: &Class) -> Api {
        if let Content::Body(body) = &self.content { body.recorded.api } else { class.api }
    }
}

/// The class gains what the rows imply.
pub fn read(path: &Path, class: &mut Class, control: &Control) -> Result<Log> {
    let as_given = class.clone();
    let options = &as_given.options;
    let keys = [options.paths_of(Field::Body), vec!["prompt", "text_input", "input_length"]].concat();
    let columns = |head: &str| Vec::from_iter(rows::first_column(head, keys.iter().copied()));
    let recording = Recording::survey(path, options, columns, control)?;
    let mut reader = Reader { class: &as_given, bodies: Bodies::default(), hashes: Hashes::default() };
    let read = recording.read(&as_given, control, |entry, time_s, place| reader.request(entry, time_s, place));
    reader.bodies.keys.report(path, control);
    let (rows, held) = read?;
    if let cached @ 1.. = rows.iter().filter(|row| row.is_none()).count() {
        control.note(format!(
            "Left out, since the gateway answered from its own cache: {}",
            display::count(cached, "request")
        ));
    }
    let mut rows: Vec<_> = rows.into_iter().flatten().collect();
    ensure!(!rows.is_empty(), "{} holds no request that reached a model", path.display());
    let first_s = rows.iter().filter_map(|row| row.time_s).fold(f64::INFINITY, f64::min);
    rows.iter_mut()
        .flat_map(|row| &mut row.time_s)
        .for_each(|time_s| *time_s = (*time_s - first_s) * options.time_scale);
    adopt(&rows, class);
    class.options.validate().with_context(|| path.display().to_string())?;

    let mut sessions = group(rows);
    if class.arrivals == Arrivals::Recorded {
        // These are the later turns of sessions that began outside the part that is sent.
        let is_partial = options.window.is_some() || options.duration.is_some();
        sessions.retain(|session| !(is_partial && session.name.is_some() && session.rows[0].time_s.is_none()));
        for RecordedSession { rows, time_s, .. } in &mut sessions {
            let advice = "`timestamp` is missing, though other rows have it; add it, or set --no-self-timed";
            *time_s = rows[0].time_s.with_context(|| format!("{}: {advice}", recording.locate(rows[0].place)))?;
        }
        sessions.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
    }
    warn_of_default_count(class, sessions.len().max(held as usize), "requests or sessions", control);
    match class.amount {
        Amount::Seconds(seconds) => sessions.retain_mut(|session| {
            let late = session.rows.iter().position(|row| row.time_s.is_some_and(|time_s| time_s > seconds));
            session.rows.truncate(late.unwrap_or(usize::MAX));
            !session.rows.is_empty()
        }),
        Amount::Count(count) => sessions.truncate(count as usize),
    }

    let arrivals = sessions.len();
    let mut kept: Vec<_> = sessions.iter_mut().flat_map(|session| &mut session.rows).collect();
    let mut describe = || {
        let timing = replay::describe(kept.iter().filter_map(|row| row.time_s).collect(), class)?;
        let grouping =
            if kept.len() > arrivals { format!(", in {}", display::count(arrivals, "session")) } else { String::new() };
        control.note(format!("Requests: {} of the file's {}{grouping}{timing}", kept.len(), recording.rows()));
        mix::settle(&mut kept, class, control)
    };
    let classes = describe().with_context(|| path.display().to_string())?;
    let is_unlimited =
        |row: &&&mut Request| row.max_tokens.is_none() && row.api(class).generates() && !class.overrides_output_len();
    if let unlimited @ 1.. = kept.iter().filter(is_unlimited).count() {
        control.note(format!("Without a limit on the reply: {unlimited} of them; --output-len sets one"));
    }
    Ok(Log { sessions, classes })
}

pub fn count_texts(sessions: &mut [RecordedSession], tokenizer: &Tokenizer) -> Result<()> {
    sessions.par_iter_mut().flat_map_iter(|session| &mut session.rows).try_for_each(|row| {
        if let Content::Text { text, tokens } = &mut row.content {
            *tokens = tokenizer.count(text)?;
        }
        Ok(())
    })
}

struct Reader<'a> {
    class: &'a Class,
    bodies: Bodies,
    hashes: Hashes,
}

impl Reader<'_> {
    /// A request that the gateway answered by itself gives `None`.
    fn request(&mut self, entry: Entry, time_s: Option<f64>, place: Place) -> Result<Option<Request>> {
        let (Entry::Json(row, raw), class @ Class { options, .. }) = (entry, self.class) else {
            bail!("expected a JSON object")
        };
        if litellm::was_cached(row) {
            return Ok(None);
        }
        let fields = [Field::Time, Field::Session, Field::Class, Field::OutputLength, Field::CancelAfter]
            .map(|it| options.paths_of(it));
        let used = [&fields.concat()[..], &["delay", "text_input", &options.timed_trace_label_hash_ids]].concat();
        let [_, session_key, class_key, length_key, cancel_key] = fields.map(|paths| entry.first_of(&paths));
        let content = match self.bodies.find(raw, row, class, &used)? {
            Some(body) => Content::Body(body),
            None if class.api == Api::Rerank => bail!("a row to rerank needs `query` and `documents`"),
            None if row.has("text_input") => {
                let text = row.find("text_input").map_or(Ok(""), |_| row.text("text_input"))?;
                ensure!(!text.is_empty(), Unsendable("`text_input` is empty".into()));
                Content::Text { text: text.into(), tokens: 0 }
            }
            None if row.has("input_length") => {
                Content::Length(TracedPrompt::read(entry, place.position, "input_length", options, &mut self.hashes)?)
            }
            None => {
                let wanted = "a row needs `messages`, `prompt`, `input`, `body`, `payload`, `text_input` or `input_length`, \
                              unless --field body=PATH says where its body is";
                return Err(row.get("messages").err().map_or_else(|| anyhow!(wanted), |error| error.context(wanted)));
            }
        };
        let seconds = |key: &str| {
            let ms = row.number(key)?;
            ensure!((0.0..=MAX_DELAY_MS).contains(&ms), "`{key}` must be between 0 and 30 days, in milliseconds");
            Ok(ms / 1e3)
        };
        let name = |key: Option<&str>| key.map(|key| name_in(row, key)).transpose().map(Option::flatten);
        let mut request = Request {
            place,
            session: name(session_key)?,
            class: name(class_key)?.map(|name| class_name(&name).into()),
            time_s,
            delay_s: entry.first_of(&["delay"]).map_or(Ok(0.0), seconds)? * options.time_scale,
            hang_up_s: cancel_key.map(seconds).transpose()?.or_else(|| litellm::hung_up_after(entry, row)),
            max_tokens: None,
            content,
        };
        if request.api(class).generates() {
            let own = if let Content::Body(body) = &request.content { body.max_tokens } else { None };
            let recorded = || length_key.map(|key| skipped::tokens(key, entry.number(key)?)).transpose();
            request.max_tokens = class.prompts.output().map_or_else(recorded, |tokens| Ok(Some(tokens)))?.or(own);
        }
        Ok(Some(request))
    }
}

fn name_in(row: Row, key: &str) -> Result<Option<String>> {
    match row.get(key)? {
        Value::String(name) => Ok(Some(name.trim().to_owned()).filter(|name| !name.is_empty())),
        other @ (Value::Number(_) | Value::Bool(_)) => Ok(Some(other.to_string())),
        _ => bail!("`{key}` must be text or a number"),
    }
}

/// A class's name stands in the names of metrics.
fn class_name(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).take(MAX_CLASS_CHARS).collect()
}

/// Sets the options that the rows imply, so that the stored ones describe what was sent.
fn adopt(rows: &[Request], class: &mut Class) {
    let mut options = class.options.clone();
    options.self_timed |= rows.iter().any(|row| row.time_s.is_some());
    options.ignore_eos |= rows.iter().all(Request::is_made_up) && class.api.takes_ignore_eos();
    let api = rows[0].api(class);
    if api != class.api && rows.iter().all(|row| row.api(class) == api) {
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
    // LiteLLM makes up a session for each request that names none.
    if sessions.iter().all(|session| session.rows.len() == 1 && matches!(session.rows[0].content, Content::Body(_))) {
        sessions.iter_mut().for_each(|session| session.name = None);
    }
    sessions
}
