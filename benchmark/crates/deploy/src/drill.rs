//! Carries out the events of a drill at their times, and keeps the proof of what each did.

mod activity;
mod controller;
mod entry;
mod pods;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use brixbench_model::{EventRecord, LoadJob, Replicas, TimeAxis};
use brixbench_scenario::{Action, Event, Serving, Target};
use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use self::activity::Activities;
use self::controller::{Controller, Host};
use self::entry::Entry;
use self::pods::Workloads;
use crate::Deployment;

/// New replicas are asked this often for their first completion.
const FIRST_COMPLETION_POLL: Duration = Duration::from_millis(100);

/// The replicas of a serving path, wherever they run.
#[async_trait(?Send)]
trait Fleet {
    /// Names the ready replicas of a target, or of all engines. Each comes with whether it is an engine.
    fn ready(&self, target: Option<&Target>) -> BTreeMap<String, bool>;

    /// Returns once the old replicas have gone and the new ones are ready. `victim` is for `kill` and `stop`.
    async fn act(&self, action: &Action, victim: Option<&str>, entry: &Entry) -> Result<()>;

    /// Fails with the first change that no event explains.
    async fn watch(&self) -> Result<Infallible> {
        std::future::pending().await
    }

    /// Takes back what is meant only for the load.
    async fn finish(&self) -> Result<()> {
        Ok(())
    }

    /// Says how the engines came and went, unless the deployment knows that itself.
    fn replicas(&self, _: TimeAxis) -> Option<Replicas> {
        None
    }
}

pub struct Drill<'a> {
    deployment: &'a Deployment,
    events: &'a [Event],
    /// A simulation may send a share of the load, at a higher speed. This is the real time for each planned second.
    time_scale: f64,
    fleet: Box<dyn Fleet + 'a>,
    entries: Vec<Entry>,
    activities: Activities<'a>,
    of_processes: bool,
}

impl<'a> Drill<'a> {
    /// `serving` is the case's own, also where the simulator stands in for it. The deployment must be ready.
    pub async fn prepare(
        deployment: &'a Deployment,
        serving: &'a Serving,
        events: &'a [Event],
        job: &LoadJob,
        time_scale: f64,
    ) -> Result<Self> {
        let is_simulated = deployment.site().is_none() && serving.stack().is_some();
        let fleet: Box<dyn Fleet> = match (deployment.site(), deployment.servers()) {
            (Some(site), _) => Box::new(Workloads::find(site).await?),
            (None, Some(servers)) if !is_simulated => {
                Box::new(Controller::new(Host::Processes { servers, deployment }, serving)?)
            }
            _ => {
                Box::new(Controller::new(Host::Simulator(deployment.url().context("there is no simulator")?), serving)?)
            }
        };
        let activities = Activities::new(deployment, job.clone(), is_simulated);
        let of_processes = serving.stack().is_none();
        Ok(Self {
            deployment,
            events,
            time_scale,
            fleet,
            entries: events.iter().map(|_| Entry::default()).collect(),
            activities,
            of_processes,
        })
    }

    /// Starts the events' clock once `load_began` is over. It ends only with an error.
    pub async fn run(&self, load_began: impl Future<Output = ()>) -> anyhow::Error {
        let schedule = async {
            load_began.await;
            let zero = Instant::now();
            self.activities.note_start().await?;
            let event = |(event, entry)| self.carry_out(event, entry, zero);
            let events = try_join_all(self.events.iter().zip(self.entries.iter()).map(event));
            tokio::try_join!(events, self.follow_new_replicas()).map(|(_, never)| never)
        };
        let Err(error) = tokio::try_join!(schedule, self.fleet.watch());
        error
    }

    async fn carry_out(&self, event: &Event, entry: &Entry, zero: Instant) -> Result<()> {
        sleep_until(zero + event.at.mul_f64(self.time_scale)).await;
        let action = &event.action;
        let activities = self.activities.since_start().await?;
        let ready = self.fleet.ready(action.target());
        let victim = ready.keys().rev().max_by_key(|name| activities.get(*name)).map(String::as_str);
        let was_serving = |(name, is_engine): (&String, &bool)| match is_engine {
            true => Some((name.clone(), activities.get(name)?.has_served())),
            // A router's page may be that of a worker, but all of the load passes a lone router.
            false => (ready.len() == 1).then(|| (name.clone(), true)),
        };
        entry.begin(ready.len() as u32, ready.iter().filter_map(was_serving).collect());
        self.deployment.ui().note(&match (action, victim) {
            (Action::Kill(_) | Action::Stop(_), Some(victim)) => format!("event: {event}: {victim}"),
            _ => format!("event: {event}"),
        });
        self.fleet.act(action, victim, entry).await.with_context(|| format!("the event `{event}` failed"))?;
        entry.end();
        Ok(())
    }

    async fn follow_new_replicas(&self) -> Result<Infallible> {
        let mut pause = FIRST_COMPLETION_POLL;
        loop {
            sleep(pause).await;
            let awaited: Vec<_> = self.entries.iter().flat_map(Entry::without_a_completion).collect();
            if !awaited.is_empty() {
                let (began, now) = (Instant::now(), Timestamp::now());
                for name in self.activities.having_completed(&awaited).await? {
                    self.entries.iter().for_each(|entry| entry.completed(&name, now));
                }
                // A replica that gets no requests must not keep the API server busy.
                pause = FIRST_COMPLETION_POLL.max(began.elapsed() * 4);
            }
        }
    }

    /// Call it after the load, however that ended.
    pub async fn finish(&self) -> Result<()> {
        self.fleet.finish().await
    }

    pub fn replicas(&self, axis: TimeAxis) -> Option<Replicas> {
        self.fleet.replicas(axis)
    }

    pub fn records(&self, axis: TimeAxis) -> Vec<EventRecord> {
        let record = |(event, entry): (&Event, &Entry)| {
            let planned_s = axis.model_seconds(event.at.as_secs_f64() * self.time_scale);
            EventRecord { of_processes: self.of_processes, planned_s, ..entry.record(&event.action, axis) }
        };
        self.events.iter().zip(self.entries.iter()).map(record).collect()
    }
}
