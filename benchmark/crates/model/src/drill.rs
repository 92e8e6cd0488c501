//! A drill is a case with `events`. These types say what each event did, and what it cost the requests.

use std::fmt;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::display;
use crate::topology::Role;

/// The simulator takes a [`ReplicaCommand`] at this path.
pub const SIMULATED_REPLICAS_PATH: &str = "/simulated-replicas";

/// A kind displays as its key in a scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum EventKind {
    Kill,
    Stop,
    Restart,
    Scale,
    Set,
    Apply,
}

/// What the harness saw of one event. Times are on the axis of `timeslices.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventRecord {
    pub kind: EventKind,
    /// The target as the scenario names it, the values of `set`, or the file of `apply`.
    pub target: String,
    /// The replicas are local processes, and not pods.
    pub of_processes: bool,
    pub planned_s: f64,
    /// When the event took effect, if it did.
    pub at_s: Option<f64>,
    /// When the old replicas had gone and the new ones were ready, if that happened during the load.
    pub ended_s: Option<f64>,
    /// How many replicas of the target were ready just before the event.
    pub replicas: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaled_to: Option<u32>,
    pub hit: Vec<Hit>,
    pub started: Vec<StartedReplica>,
    /// The simulator has no model of the objects that the event applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_skipped: bool,
}

/// A replica that an event stopped or disturbed, or an object that it applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub name: String,
    pub at_s: f64,
    /// Whether the replica had served any of the load. This is unknown for one that has no metrics.
    pub was_serving: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartedReplica {
    pub name: String,
    pub at_s: f64,
    #[serde(flatten)]
    pub startup: Startup,
}

/// A cold start, in seconds. A part has no value where the evidence does not show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Startup {
    /// From applying or starting until the first completion.
    pub startup_s: Option<f64>,
    pub scheduling_s: Option<f64>,
    /// From having a node until the containers ran. This includes volumes and init containers.
    pub image_pull_s: Option<f64>,
    /// From running until ready.
    pub model_load_s: Option<f64>,
    /// From ready until the first completion.
    pub readiness_s: Option<f64>,
}

impl Startup {
    /// Sets the total. What the other parts leave of it is the time from readiness to the first completion.
    pub fn completed_after(self, seconds: f64) -> Self {
        let earlier =
            self.model_load_s.map(|load| load + self.scheduling_s.unwrap_or(0.0) + self.image_pull_s.unwrap_or(0.0));
        Self { startup_s: Some(seconds), readiness_s: earlier.map(|earlier| (seconds - earlier).max(0.0)), ..self }
    }
}

/// An entry of `events` in `bench_results.json`. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventOutcome {
    #[serde(flatten)]
    pub record: EventRecord,
    /// An event that never took effect has no damage.
    #[serde(flatten)]
    pub damage: Option<Damage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Damage {
    /// The requests of the whole load.
    pub requests: u64,
    pub requests_lost: u64,
    /// These failed before their first token.
    pub requests_refused: u64,
    pub requests_cut: u64,
    pub requests_stalled: u64,
    pub worst_ttft_ms: Option<f64>,
    pub worst_e2el_ms: Option<f64>,
    /// It has no value where errors or latency were still raised when the load ended.
    pub recovery_s: Option<f64>,
    /// It has no value where the cache served little before the event, or was still cold when the load ended.
    pub cache_recovery_s: Option<f64>,
}

/// Why a drill does not show what it set out to show. Each event is named by [`EventRecord::label`].
#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DrillFlaw {
    /// An event had no effect by the end of the load.
    #[display("the load ended before `{_0}` took effect; lengthen the load, or move the event forward")]
    NeverTookEffect(String),
    /// An event was carried out, and changed no replica.
    #[display("`{_0}` hit nothing, since no replica stopped or started")]
    HitNothing(String),
    /// An event hit only replicas that had served no request.
    #[display(
        "`{event}` hit only {}, which had served none of the load; behind a plain Service, set `connection-per-request`",
        idle.join(", ")
    )]
    HitIdle { event: String, idle: Vec<String> },
    /// Nothing shows that a killed or stopped replica was serving.
    #[display("`{_0}` harmed no request, and the replica that it hit has no metrics to show that it was serving any")]
    Unproven(String),
    /// A restart, a rollout or a scaling had not ended by the end of the load.
    #[display(
        "`{_0}` was still under way when the load ended, so only part of its damage was measured; lengthen the load"
    )]
    Unfinished(String),
    /// Under 10 requests succeeded before the first event.
    #[display(
        "only {succeeded} requests succeeded before the first event, and the earlier level needs {needed}; move the event back"
    )]
    NoEarlierLevel { succeeded: usize, needed: usize },
    /// `max-concurrency` held requests back.
    #[display("the concurrency cap held {_0} requests back, which hides a drill's damage; set `concurrency` to false")]
    ClosedLoop(f64),
    /// Every event of a simulated drill is an `apply`.
    #[display("the simulator cannot apply objects, and the drill has no other event; run it on a cluster")]
    NothingSimulated,
}

impl EventRecord {
    /// Such as `kill: decode`.
    pub fn label(&self) -> String {
        format!("{}: {}", self.kind, self.target)
    }

    /// Such as `Killing one of 2 decode pods`.
    fn action(&self) -> String {
        let (name, count) = (if self.target == "engines" { "engine" } else { &self.target }, self.replicas);
        let [one, several] = if self.of_processes { ["process", "processes"] } else { ["pod", "pods"] };
        let all = if count == 1 { format!("the {name} {one}") } else { format!("{count} {name} {several}") };
        let victim = if count == 1 { all.clone() } else { format!("one of {all}") };
        match self.kind {
            EventKind::Kill => format!("Killing {victim}"),
            EventKind::Stop => format!("Stopping {victim}"),
            EventKind::Restart => format!("Restarting {all}"),
            EventKind::Scale => format!("Scaling {} from {count} to {}", self.target, self.scaled_to.unwrap_or(0)),
            EventKind::Set => format!("Rolling out {}", self.target),
            EventKind::Apply => format!("Applying {}", self.target),
        }
    }
}

impl fmt::Display for EventOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = self.record.action();
        let Some(damage) = self.damage else {
            return write!(
                f,
                "{action} {}.",
                if self.record.is_skipped { "was not simulated" } else { "never took effect" }
            );
        };
        let seconds = |value: f64| format!("{value:.*} s", usize::from(value < 9.95));
        let lost = if damage.requests_lost == 0 { "none".into() } else { display::thousands(damage.requests_lost) };
        write!(f, "{action} lost {lost} of {} requests, and ", display::thousands(damage.requests))?;
        match damage.recovery_s {
            None => write!(f, "the service had not recovered when the load ended.")?,
            Some(0.0) => write!(f, "later requests were served as usual.")?,
            Some(time) => write!(f, "the service recovered in {}.", seconds(time))?,
        }
        if let Some(time) = damage.cache_recovery_s.filter(|time| *time > 0.0) {
            write!(f, " The cache was warm again after {}.", seconds(time))?;
        }
        let startups = self.record.started.iter().filter_map(|replica| replica.startup.startup_s);
        match startups.reduce(f64::max).filter(|_| self.record.kind == EventKind::Scale) {
            Some(time) => write!(f, " A new replica took up to {} until its first completion.", seconds(time)),
            None => Ok(()),
        }
    }
}

/// How a pod ends when it is deleted with grace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shutdown {
    /// The `preStop` hook sleeps this long before SIGTERM.
    pub pre_stop_s: f64,
    /// This is vLLM's `--shutdown-timeout`. With 0, SIGTERM aborts the requests in flight.
    pub timeout_s: f64,
    pub grace_period_s: f64,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { pre_stop_s: 0.0, timeout_s: 0.0, grace_period_s: 30.0 }
    }
}

/// Starts or stops one replica of the simulator, which answers once the replica is ready or gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaCommand {
    StartEngine {
        name: String,
        role: Role,
    },
    /// Without a shutdown, the engine is killed.
    StopEngine {
        name: String,
        shutdown: Option<Shutdown>,
    },
    StartGateway,
    StopGateway {
        is_graceful: bool,
    },
}
