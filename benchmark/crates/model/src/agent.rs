//! The HTTP interface of the native client in a pod. It listens on the pod's loopback, so only a port-forward reaches it.

use serde::{Deserialize, Serialize};

use crate::job::{Note, Progress};

pub const PORT: u16 = 18080;
/// The most bytes of a file in one request or response.
pub const CHUNK: usize = 4 << 20;

/// GET: a [`Status`].
pub const STATUS: &str = "/status";
/// PUT `NAME?offset=N`: a part of an input file.
pub const FILES: &str = "/files/";
/// POST a `LoadJob`: prepares it.
pub const JOB: &str = "/job";
/// POST a time, or null for now: starts the measured schedule then.
pub const START: &str = "/start";
/// POST: cancels what is in flight and finishes the records.
pub const STOP: &str = "/stop";
/// GET `?offset=N`: a part of `records.arrow`.
pub const RECORDS: &str = "/records";

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// Must equal the harness's.
    pub version: String,
    pub now: jiff::Timestamp,
    pub state: State,
    pub progress: Progress,
    /// All so far.
    pub notes: Vec<Note>,
    pub records_bytes: u64,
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
