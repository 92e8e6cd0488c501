//! `events:`, which make a case a drill.

mod targets;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use brixbench_model::{Arrivals, EventKind};
use brixbench_store::redact;

pub use self::targets::Target;
use self::targets::Targets;
use crate::format::{CaseKeys, ClientKind, EventKeys};
use crate::manifest::{Manifest, Object};
use crate::matrix::Point;
use crate::plan::{Provider, Serving};
use crate::serving::{self, LastRead};
use crate::workload::Workload;
use crate::yaml::Spot;
use crate::{locate, settings, sharing};

const MAX_EVENTS: usize = 64;

#[derive(Clone, Debug)]
pub struct Event {
    /// The time since the start of the load.
    pub at: Duration,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    Kill(Target),
    Stop(Target),
    Restart(Target),
    Scale(Target, u32),
    /// `values` is for people, and `serving` is what the case would be with them.
    Set {
        values: String,
        serving: Box<Serving>,
    },
    Apply {
        path: PathBuf,
        objects: Vec<Object>,
        lasting: Option<Duration>,
    },
}

impl Action {
    pub fn kind(&self) -> EventKind {
        match self {
            Self::Kill(_) => EventKind::Kill,
            Self::Stop(_) => EventKind::Stop,
            Self::Restart(_) => EventKind::Restart,
            Self::Scale(..) => EventKind::Scale,
            Self::Set { .. } => EventKind::Set,
            Self::Apply { .. } => EventKind::Apply,
        }
    }

    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Kill(target) | Self::Stop(target) | Self::Restart(target) | Self::Scale(target, _) => Some(target),
            Self::Set { .. } | Self::Apply { .. } => None,
        }
    }

    /// Gives the target, the values or the file's name.
    pub fn subject(&self) -> String {
        match self {
            Self::Kill(target) | Self::Stop(target) | Self::Restart(target) | Self::Scale(target, _) => {
                target.name.clone()
            }
            Self::Set { values, .. } => values.clone(),
            Self::Apply { path, .. } => path.file_name().unwrap_or_default().to_string_lossy().into(),
        }
    }
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.action.kind(), self.action.subject())?;
        match self.action {
            Action::Scale(_, replicas) => write!(f, " to {replicas}")?,
            Action::Apply { lasting: Some(time), .. } => write!(f, " for {}", humantime::format_duration(time))?,
            _ => {}
        }
        write!(f, " at {}", humantime::format_duration(self.at))
    }
}

/// Reads the events of one case, in the order of their times.
pub(crate) struct Reader<'r, 'a> {
    pub keys: &'r CaseKeys,
    pub case: &'r Spot<'a>,
    /// These two follow each `set`, so that a later event builds on an earlier one.
    pub point: Point<'a>,
    pub serving: Serving,
    pub last_read: &'r mut LastRead,
}

impl<'a> Reader<'_, 'a> {
    pub fn read(mut self, workload: &Workload) -> Result<Vec<Event>> {
        let list = self.case.key("events");
        self.check_case(workload).map_err(|cause| list.error(cause))?;
        let load_s = workload.load().sending_s();
        let mut timed = Vec::new();
        for (keys, spot) in self.keys.events.iter().zip(list.items()) {
            let at = time(&spot.key("at"))?;
            if let Some(load_s) = load_s.filter(|load_s| at.as_secs_f64() >= *load_s) {
                return Err(spot
                    .key("at")
                    .error(format!("the load ends after about {load_s:.0} s, before this event")));
            }
            timed.push((at, keys, spot));
        }
        timed.sort_by_key(|(at, ..)| *at);
        timed.iter().map(|(at, keys, spot)| Ok(Event { at: *at, action: self.action(keys, spot)? })).collect()
    }

    fn check_case(&self, workload: &Workload) -> Result<(), String> {
        let is_theirs = self.serving.stack().is_some_and(|stack| matches!(stack.provider, Provider::Service(_)));
        Err(if self.keys.events.len() > MAX_EVENTS {
            format!("a case can have at most {MAX_EVENTS} events")
        } else if is_theirs && !self.keys.allow_disruption {
            "these events would disrupt a Service that brixbench did not deploy, and all its users; if that is meant, set \
             `allowDisruption: true`"
                .into()
        } else if self.keys.capacity.is_some() {
            "a capacity search cannot have events; give the drill a case of its own".into()
        } else if workload.kind != ClientKind::Native {
            "a drill needs `kind: native`, since `vllm bench serve` does not say how its requests failed".into()
        } else if workload.load().classes.iter().any(|class| class.arrivals == Arrivals::Unpaced) {
            "a drill needs an open loop, since a client that waits for its replies hides the damage; set `request-rate`"
                .into()
        } else {
            return Ok(());
        })
    }

    fn action(&mut self, keys: &EventKeys, spot: &Spot<'a>) -> Result<Action> {
        let verbs = ["kill", "stop", "restart", "scale", "set", "apply"];
        let given: Vec<_> = verbs.into_iter().filter(|verb| spot.key(verb).is_present()).collect();
        let [verb] = given[..] else {
            return Err(spot.error("give exactly one of `kill`, `stop`, `restart`, `scale`, `set` and `apply`"));
        };
        for (key, owner) in [("replicas", "scale"), ("for", "apply")] {
            if spot.key(key).is_present() && verb != owner {
                return Err(spot.key(key).error(format!("only `{owner}` has a use for this key")));
            }
        }
        let value = spot.key(verb);
        let targets = Targets::of(&self.serving)?;
        let target = || targets.find(&value);
        Ok(match verb {
            "kill" => Action::Kill(target()?),
            "stop" => Action::Stop(target()?),
            "restart" => Action::Restart(targets.to_restart(target()?).map_err(|cause| value.error(cause))?),
            "scale" => {
                let replicas = keys.replicas.ok_or_else(|| spot.error("`scale` needs `replicas`"))?;
                Action::Scale(targets.to_scale(target()?, replicas).map_err(|cause| value.error(cause))?, replicas)
            }
            "set" => self.set(&value, &targets)?,
            _ => self.apply(spot)?,
        })
    }

    fn set(&mut self, values: &Spot<'a>, targets: &Targets) -> Result<Action> {
        let variables = self.point.set_variables(values)?;
        let serving = serving::read(self.keys, self.case, &self.point, self.last_read, &mut Vec::new())?.serving;
        if sharing::engines_key(&serving) == sharing::engines_key(&self.serving) {
            return Err(values.error("the case would be the same with these values, so nothing would roll out"));
        }
        targets.check_rollout(&Targets::of(&serving)?).map_err(|cause| values.error(cause))?;
        self.serving = serving.clone();
        let shown = |(name, value): &(&str, Spot)| {
            let text = value.text().map_or_else(|_| value.to_json().to_string(), Into::into);
            format!("{name}={}", redact::scrub(&redact::named(name, &text)))
        };
        Ok(Action::Set { values: variables.iter().map(shown).collect::<Vec<_>>().join(", "), serving: serving.into() })
    }

    fn apply(&self, event: &Spot) -> Result<Action> {
        let file = event.key("apply");
        let stack =
            self.serving.stack().ok_or_else(|| file.error("local processes have no cluster to apply objects to"))?;
        let path = locate::file(&file)?;
        let objects = Manifest::read(&path)?.objects;
        objects.iter().for_each(|object| redact::learn(&*object.body));
        let is_own = |object: &&Object| stack.manifest.of_kind(&object.kind).any(|own| own.name == object.name);
        if let Some(Object { kind, name, .. }) = objects.iter().find(is_own) {
            return Err(file.error(format!("{kind} {name} is one of the engine's own objects; change it with `set`")));
        }
        let lasting = Some(event.key("for")).filter(Spot::is_present).map(|spot| time(&spot)).transpose()?;
        Ok(Action::Apply { path, objects, lasting })
    }
}

fn time(spot: &Spot) -> Result<Duration> {
    let time = settings::duration(spot.text()?).map_err(|error| spot.error(error))?;
    if time.is_zero() { Err(spot.expected("a time over 0, such as 30s")) } else { Ok(time) }
}
