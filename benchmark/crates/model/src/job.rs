//! What the harness asks of the native client, and what the client says while it works.

use serde::{Deserialize, Serialize};

use crate::criteria::Tolerance;
use crate::options::LoadOptions;
use crate::simulation::Simulation;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadJob {
    pub options: LoadOptions,
    /// The bearer token, kept apart from the options because those are stored.
    pub api_key: Option<String>,
    /// Changes how prompts begin and nothing else, so that a repeat meets a cold prefix cache.
    pub salt: u64,
    /// This client sends every request whose position, modulo `clients`, is `client`.
    pub client: u32,
    pub clients: u32,
    /// Response headers to keep in the records, besides the routing ones.
    pub keep_headers: Vec<String>,
    pub simulation: Option<Simulation>,
    /// A step of a capacity search stops sending once it is far past one of these.
    #[serde(default)]
    pub tolerances: Vec<Tolerance>,
    /// A request whose kept connection closes without a reply fails, and is not sent again. A drill must count it.
    #[serde(default)]
    pub never_resends: bool,
}

impl LoadJob {
    pub fn new(options: LoadOptions) -> Self {
        Self {
            options,
            api_key: None,
            salt: 0,
            client: 0,
            clients: 1,
            keep_headers: Vec::new(),
            simulation: None,
            tolerances: Vec::new(),
            never_resends: false,
        }
    }
}

/// A line for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(tag = "kind", content = "text", rename_all = "camelCase")]
pub enum Note {
    Plain(String),
    #[display("warning: {_0}")]
    Warning(String),
}

/// Counts of the measured phase so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// `None` until the schedule is known, and for a run that is bounded by time alone.
    pub planned: Option<u64>,
    pub finished: u64,
    pub failed: u64,
    pub in_flight: u64,
    pub elapsed_s: f64,
    pub output_tokens: u64,
    pub p99_ttft_ms: Option<f64>,
    /// Only a run that is bounded by time has one.
    pub duration_s: Option<f64>,
}

impl Progress {
    /// Adds up several clients that share a schedule. The p99 is the highest of theirs.
    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        let add = |a: Self, b: Self| Self {
            planned: a.planned.zip(b.planned).map(|(a, b)| a + b),
            finished: a.finished + b.finished,
            failed: a.failed + b.failed,
            in_flight: a.in_flight + b.in_flight,
            elapsed_s: a.elapsed_s.max(b.elapsed_s),
            output_tokens: a.output_tokens + b.output_tokens,
            p99_ttft_ms: a.p99_ttft_ms.into_iter().chain(b.p99_ttft_ms).reduce(f64::max),
            duration_s: a.duration_s.or(b.duration_s),
        };
        parts.into_iter().reduce(add).unwrap_or_default()
    }

    /// Estimates by the clock, or else at the pace so far.
    fn seconds_left(&self) -> Option<f64> {
        let at_this_pace = || {
            let left = self.planned?.checked_sub(self.finished).filter(|_| self.finished > 0)?;
            Some(self.elapsed_s * left as f64 / self.finished as f64)
        };
        self.duration_s.map(|seconds| seconds - self.elapsed_s).or_else(at_this_pace).filter(|left| *left > 0.0)
    }
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rate = |count: u64| if self.elapsed_s > 0.0 { count as f64 / self.elapsed_s } else { 0.0 };
        write!(f, "{:.1} req/s", rate(self.finished))?;
        if self.output_tokens > 0 {
            write!(f, ", {:.0} tok/s", rate(self.output_tokens))?;
        }
        if let Some(p99) = self.p99_ttft_ms {
            write!(f, ", p99 TTFT {p99:.0} ms")?;
        }
        write!(f, ", {} in flight, {} failed", self.in_flight, self.failed)?;
        match self.seconds_left() {
            Some(left) if left < 120.0 => write!(f, ", {:.0} s left", left.ceil()),
            Some(left) => write!(f, ", {:.0} min left", left / 60.0),
            None => Ok(()),
        }
    }
}
