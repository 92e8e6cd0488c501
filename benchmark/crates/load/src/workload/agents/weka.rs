//! One session in the Weka format, as it is written and as it is once checked.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::MAX_TOKENS;
use brixbench_store::loose::{AnyCase, Number};
use serde::Deserialize;
use serde::de::{Deserializer, Visitor};
use serde_json::Value;

use crate::blocks::{HashId, MAX_BLOCK_TOKENS};
use crate::workload::skipped::{self, Unsendable};

/// Recorded times are rounded, so two that are this close are the same.
pub const EPSILON_S: f64 = 1e-6;
const MAX_REQUESTS: usize = 100_000;
const MAX_SECONDS: f64 = 366.0 * 86_400.0;

#[derive(Deserialize)]
#[serde(expecting = "a session: an object with `id`, `block_size` and `requests`")]
pub struct Session {
    id: Value,
    block_size: Number,
    hash_id_scope: Option<String>,
    tool_tokens: Option<Number>,
    system_tokens: Option<Number>,
    requests: Vec<AnyCase<Entry>>,
}

/// A request or a child agent. As one struct it is read in one pass, where an enum would first copy every id.
#[derive(Deserialize)]
#[serde(expecting = "a request or a child agent")]
struct Entry {
    t: Number,
    #[serde(rename = "type")]
    kind: Option<String>,
    model: Option<String>,
    #[serde(rename = "in", alias = "input_length")]
    input: Option<Number>,
    #[serde(rename = "out", alias = "output_length")]
    output: Option<Number>,
    hash_ids: Option<Vec<HashId>>,
    api_time: Option<Number>,
    duration_ms: Option<Number>,
    tool_tokens: Option<Number>,
    system_tokens: Option<Number>,
    requests: Option<Vec<AnyCase<Entry>>>,
}

pub struct Trace {
    pub name: Option<String>,
    pub block_tokens: u32,
    pub main: Scope,
    pub children: Vec<Child>,
}

/// The requests of one agent, among which those of others may hide.
pub struct Scope {
    /// The system prompt and the tools together.
    pub system_tokens: u32,
    pub requests: Vec<Request>,
}

pub struct Child {
    /// How many of the parent's requests stand before it in the list.
    pub position: usize,
    pub start_s: f64,
    pub end_s: f64,
    pub scope: Scope,
}

pub struct Request {
    /// From the session's start.
    pub start_s: f64,
    pub duration_s: f64,
    pub model: Option<String>,
    pub input: u32,
    pub output: u32,
    pub hashes: Vec<HashId>,
}

impl Request {
    pub fn end_s(&self) -> f64 {
        self.start_s + self.duration_s
    }
}

impl Session {
    /// Counts the requests that were cut off before their first token.
    pub fn unanswered(&self) -> usize {
        let all =
            self.requests.iter().flat_map(|entry| std::iter::once(entry).chain(entry.0.requests.iter().flatten()));
        all.filter(|entry| entry.0.output.is_some_and(|tokens| tokens.0 < 1.0)).count()
    }

    pub fn checked(self) -> Result<Trace> {
        let block_tokens = self.block_size.0 as u32;
        let fits = (1..=MAX_BLOCK_TOKENS).contains(&block_tokens) && self.block_size.0.fract() == 0.0;
        ensure!(fits, "`block_size` must be from 1 to {MAX_BLOCK_TOKENS}");
        let is_local = self.hash_id_scope.as_deref().is_none_or(|scope| scope == "local");
        ensure!(is_local, "`hash_id_scope` must be `local`; ids that sessions share cannot be replayed");
        let count: usize = self.requests.iter().map(|entry| entry.0.requests.as_ref().map_or(1, Vec::len)).sum();
        ensure!(count <= MAX_REQUESTS, "the session has over {MAX_REQUESTS} requests");

        let mut main =
            Scope { system_tokens: system_tokens(self.tool_tokens, self.system_tokens), requests: Vec::new() };
        let mut children = Vec::new();
        for (index, AnyCase(entry)) in self.requests.into_iter().enumerate() {
            let place = || format!("requests[{index}]");
            if entry.is_child() {
                children.extend(entry.child(main.requests.len()).with_context(place)?);
            } else {
                main.requests.push(entry.request(0.0).with_context(place)?);
            }
        }
        ensure!(!main.requests.is_empty(), Unsendable("the main agent has no request".into()));
        let requests = main.requests.iter().chain(children.iter().flat_map(|child: &Child| &child.scope.requests));
        check_block_size(requests, block_tokens)?;
        let name = self.id.as_str().map_or_else(|| self.id.to_string(), Into::into);
        Ok(Trace { name: Some(name), block_tokens, main, children })
    }
}

/// With another block size the lengths would still be right, and the sharing silently wrong.
fn check_block_size<'a>(requests: impl Iterator<Item = &'a Request>, block_tokens: u32) -> Result<()> {
    let (mut hashed, mut misfits) = (0, 0);
    for Request { input, hashes, .. } in requests.filter(|request| !request.hashes.is_empty()) {
        // A recorder hashes by its own count of tokens, which may be somewhat off.
        let blocks = f64::from(*input) / f64::from(block_tokens);
        hashed += 1;
        misfits += usize::from(!(0.6 * blocks - 1.0..=1.5 * blocks + 1.0).contains(&(hashes.len() as f64)));
    }
    ensure!(
        2 * misfits <= hashed,
        Unsendable(format!("most hashes do not fit their lengths in blocks of {block_tokens}"))
    );
    Ok(())
}

fn system_tokens(tools: Option<Number>, system: Option<Number>) -> u32 {
    [tools, system].into_iter().flatten().map(|tokens| tokens.0).sum::<f64>() as u32
}

fn seconds(key: &str, value: f64) -> Result<f64> {
    ensure!(value.abs() <= MAX_SECONDS, "`{key}` is over a year; it counts from the session's start");
    Ok(value)
}

impl Entry {
    fn is_child(&self) -> bool {
        self.kind.as_deref() == Some("subagent")
    }

    /// `None` for one that made no request.
    fn child(self, position: usize) -> Result<Option<Child>> {
        let start_s = seconds("t", self.t.0)?;
        let request = |(index, AnyCase(entry)): (usize, AnyCase<Entry>)| {
            entry.request(start_s).with_context(|| format!("requests[{index}]"))
        };
        let entries = self.requests.context("`requests` is missing")?;
        let requests = entries.into_iter().enumerate().map(request).collect::<Result<Vec<_>>>()?;
        let Some(last_end_s) = requests.iter().map(Request::end_s).reduce(f64::max) else { return Ok(None) };
        let end_s =
            self.duration_ms.map_or(Ok(last_end_s), |ms| seconds("duration_ms", ms.0 / 1e3).map(|it| start_s + it))?;
        let scope = Scope { system_tokens: system_tokens(self.tool_tokens, self.system_tokens), requests };
        Ok(Some(Child { position, start_s, end_s, scope }))
    }

    /// Some corpora count a child's times from its own start, which shows in a time before `scope_start_s`.
    fn request(self, scope_start_s: f64) -> Result<Request> {
        match self.kind.as_deref() {
            None | Some("n" | "s") => {}
            Some("subagent") => bail!("a child agent cannot have children of its own"),
            Some(other) => bail!("`type` must be n, s or subagent, not `{other:.40}`"),
        }
        let time_s = seconds("t", self.t.0)?;
        let is_relative = scope_start_s > 0.0 && time_s + EPSILON_S < scope_start_s;
        let output = self.output.context("`out` is missing")?.0;
        Ok(Request {
            start_s: if is_relative { scope_start_s + time_s } else { time_s },
            duration_s: seconds("api_time", self.api_time.map_or(0.0, |time| time.0))?.max(0.0),
            model: self.model,
            input: skipped::tokens("in", Some(self.input.context("`in` is missing")?.0))?,
            // A request that was cut off still had its prompt read.
            output: skipped::tokens("out", Some(output.clamp(1.0, f64::from(MAX_TOKENS) + 1.0)))?,
            hashes: self.hash_ids.unwrap_or_default(),
        })
    }
}

impl<'de> Deserialize<'de> for HashId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;

        impl Visitor<'_> for Any {
            type Value = u64;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a hash id: a number or text")
            }

            fn visit_u64<E>(self, id: u64) -> Result<u64, E> {
                Ok(id)
            }

            fn visit_i64<E>(self, id: i64) -> Result<u64, E> {
                Ok(id.cast_unsigned())
            }

            fn visit_f64<E>(self, id: f64) -> Result<u64, E> {
                Ok(if id == id as u32 as f64 { id as u64 } else { id.to_bits() })
            }

            fn visit_str<E>(self, id: &str) -> Result<u64, E> {
                let mut hasher = DefaultHasher::new();
                id.trim().hash(&mut hasher);
                Ok(id.trim().parse().unwrap_or(hasher.finish()))
            }
        }

        deserializer.deserialize_any(Any).map(Self)
    }
}
