//! The HTTP interface of the native client in a pod. It listens on the pod's loopback, so only a port-forward reaches it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

use crate::job::{Note, Progress};
use crate::options::LoadOptions;

pub const PORT: u16 = 18080;
/// The most bytes of a file in one request or response.
pub const CHUNK: usize = 4 << 20;

/// GET: a [`Status`].
pub const STATUS: &str = "/status";
/// PUT `NAME?offset=N` or `FOLDER/NAME?offset=N`: a part of an input file.
pub const FILES: &str = "/files/";
/// POST a `LoadJob`: prepares it.
pub const JOB: &str = "/job";
/// POST a time, or null for now: starts the measured schedule then.
pub const START: &str = "/start";
/// POST: cancels what is in flight and finishes the records.
pub const STOP: &str = "/stop";
/// GET `?offset=N`: a part of `records.arrow`.
pub const RECORDS: &str = "/records";

/// How the options begin that the first release lacks.
const AFTER_FIRST_RELEASE: [&str; 14] = [
    "agent-",
    "answer-probes",
    "chat-template-kwargs",
    "classes",
    "connection-per-request",
    "max-idle-sec",
    "parent-session-header",
    "quick-ack",
    "rate-schedule",
    "request-timeout-sec",
    "requests-output-len",
    "session-header",
    "session-start",
    "time-scale",
];

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// Must equal the harness's.
    pub version: String,
    /// The load options that it knows. It would ignore any other. The first release does not say.
    #[serde(default)]
    pub options: Vec<String>,
    pub now: jiff::Timestamp,
    pub state: State,
    pub progress: Progress,
    /// All so far.
    pub notes: Vec<Note>,
    pub records_bytes: u64,
}

impl Status {
    /// An option that is set, and that this client would ignore.
    pub fn lacks(&self, options: &LoadOptions) -> Option<String> {
        let knows = |name: &String| match self.options[..] {
            [] => !AFTER_FIRST_RELEASE.iter().any(|later| name.starts_with(later)),
            _ => self.options.contains(name),
        };
        let defaults = options_of(&LoadOptions::default());
        let all = std::iter::once(options).chain(options.classes.iter().map(|class| &class.options));
        all.flat_map(options_of)
            .find(|(name, value)| !knows(name) && defaults.get(name) != Some(value))
            .map(|(name, _)| name)
    }
}

/// Each option by name.
pub fn options_of(options: &LoadOptions) -> BTreeMap<String, Value> {
    let mut all: BTreeMap<_, _> = serde_json::to_value(options).and_then(serde_json::from_value).unwrap_or_default();
    all.insert("classes".into(), options.classes.len().into());
    all
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Idle,
    Preparing,
    Ready,
    Running,
    Done {
        error: Option<String>,
        sha256: String,
    },
}
