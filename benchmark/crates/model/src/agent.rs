//! The HTTP interface of the native client in a pod. It listens on the pod's loopback, so only a port-forward reaches it.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::job::{LoadJob, Note, Progress};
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

/// Gives the release with a digest of the job, its options and their defaults, and the status. The harness refuses a
/// client with another one, since that client would ignore the options that it does not know.
pub fn version() -> String {
    let interface = json!([LoadJob::new(LoadOptions::default()), Progress::default(), Note::Plain(String::new())]);
    format!("{}+{:.8x}", env!("CARGO_PKG_VERSION"), Sha256::digest(interface.to_string()))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// It is the client's [`version`].
    pub version: String,
    pub now: jiff::Timestamp,
    pub state: State,
    pub progress: Progress,
    /// These are all its notes so far.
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
