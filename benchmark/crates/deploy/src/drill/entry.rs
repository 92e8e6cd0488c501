//! What one event has done so far, by the harness's clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use brixbench_model::{EventRecord, Hit, StartedReplica, Startup, TimeAxis};
use brixbench_scenario::Action;
use brixbench_store::redact;
use jiff::Timestamp;
use parking_lot::Mutex;

/// Clones share one entry.
#[derive(Clone, Default)]
pub struct Entry(Arc<Mutex<Facts>>);

#[derive(Default)]
struct Facts {
    replicas: u32,
    was_serving: BTreeMap<String, bool>,
    hit: Vec<(String, Timestamp)>,
    started: Vec<Started>,
    ended: Option<Timestamp>,
    is_skipped: bool,
}

struct Started {
    name: String,
    at: Timestamp,
    /// These are the parts of its start, in real seconds, once it is ready.
    parts: Option<Startup>,
    first_completion: Option<Timestamp>,
}

impl Entry {
    pub fn begin(&self, replicas: u32, was_serving: BTreeMap<String, bool>) {
        *self.0.lock() = Facts { replicas, was_serving, ..Facts::default() };
    }

    pub fn hit(&self, name: &str) {
        let hit = &mut self.0.lock().hit;
        if hit.iter().all(|(known, _)| known != name) {
            hit.push((name.into(), Timestamp::now()));
        }
    }

    pub fn starting(&self, name: &str) {
        let started = &mut self.0.lock().started;
        if started.iter().all(|known| known.name != name) {
            started.push(Started { name: name.into(), at: Timestamp::now(), parts: None, first_completion: None });
        }
    }

    pub fn ready(&self, name: &str, parts: Startup) {
        self.change_started(name, |started| _ = started.parts.get_or_insert(parts));
    }

    pub fn completed(&self, name: &str, at: Timestamp) {
        self.change_started(name, |started| {
            started.first_completion = started.first_completion.or(started.parts.map(|_| at))
        });
    }

    /// Names the new replicas that are ready, and have not completed a request yet.
    pub fn without_a_completion(&self) -> Vec<String> {
        let is_awaited = |started: &&Started| started.parts.is_some() && started.first_completion.is_none();
        self.0.lock().started.iter().filter(is_awaited).map(|started| started.name.clone()).collect()
    }

    pub fn skip(&self) {
        self.0.lock().is_skipped = true;
    }

    pub fn end(&self) {
        self.0.lock().ended = Some(Timestamp::now());
    }

    fn change_started(&self, name: &str, change: impl FnMut(&mut Started)) {
        self.0.lock().started.iter_mut().filter(|started| started.name == name).for_each(change);
    }

    /// The caller knows the planned time and the kind of the replicas.
    pub fn record(&self, action: &Action, axis: TimeAxis) -> EventRecord {
        let facts = self.0.lock();
        let hit = |(name, at): &(String, Timestamp)| Hit {
            name: redact::scrub(name),
            at_s: axis.seconds(*at),
            was_serving: facts.was_serving.get(name).copied(),
        };
        let started = |Started { name, at, parts, first_completion }: &Started| {
            let mut startup = parts.unwrap_or_default();
            startup.model_load_s = startup.model_load_s.map(|seconds| axis.model_seconds(seconds));
            let total_s = first_completion.map(|completed| axis.seconds(completed) - axis.seconds(*at));
            let startup = total_s.map_or(startup, |seconds| startup.completed_after(seconds));
            StartedReplica { name: redact::scrub(name), at_s: axis.seconds(*at), startup }
        };
        let effects = facts.hit.iter().map(|(_, at)| *at).chain(facts.started.iter().map(|started| started.at));
        EventRecord {
            kind: action.kind(),
            target: action.subject(),
            of_processes: false,
            planned_s: 0.0,
            at_s: effects.min().map(|at| axis.seconds(at)),
            ended_s: facts.ended.map(|at| axis.seconds(at)),
            replicas: facts.replicas,
            scaled_to: if let Action::Scale(_, replicas) = action { Some(*replicas) } else { None },
            hit: facts.hit.iter().map(hit).collect(),
            started: facts.started.iter().map(started).collect(),
            is_skipped: facts.is_skipped,
        }
    }
}
