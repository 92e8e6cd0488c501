//! Following the engines of an elastic case or a drill as they come and go.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use brixbench_model::{PodLife, ReadyCount, Replicas, TimeAxis};
use brixbench_store::files;
use jiff::Timestamp;

use super::Site;
use crate::cluster::{FollowedLog, Meta, Pod, Pods, pod};
use crate::errors::{all_ok, first_cause};

#[derive(Default)]
pub struct Lives {
    by_uid: BTreeMap<String, Life>,
    ready: Vec<(Timestamp, u32)>,
}

struct Life {
    /// As last seen.
    pod: Pod,
    selection: Pods,
    /// Since when it has had a node.
    scheduled: Timestamp,
    gpus: u32,
    startup_s: Option<f64>,
    left: Option<Timestamp>,
    /// By container.
    logs: BTreeMap<String, FollowedLog>,
}

impl Site {
    /// Ends only where a watch breaks.
    pub(crate) async fn follow_engines(&self) -> anyhow::Error {
        first_cause(self.engine_pods().iter().map(|selection| self.follow(selection))).await
    }

    async fn follow(&self, selection: &Pods) -> Result<Infallible> {
        let (mut watch, mut claims) = (selection.watch(&self.cluster).await?, Default::default());
        loop {
            watch.changed().await?;
            let (now, pods) = (Timestamp::now(), watch.objects::<Pod>()?);
            for pod in pods.iter().filter(|pod| pod::node(pod).is_some()) {
                if !self.lives.lock().by_uid.contains_key(pod.uid()) {
                    let gpus = self.cluster.gpus(pod, &mut claims).await;
                    let life = Life {
                        pod: pod.clone(),
                        selection: selection.clone(),
                        scheduled: now,
                        gpus,
                        startup_s: None,
                        left: None,
                        logs: BTreeMap::new(),
                    };
                    self.lives.lock().by_uid.entry(pod.uid().into()).or_insert(life);
                }
                self.see(pod)?;
            }
            self.lives.lock().count(selection, &pods, now);
        }
    }

    fn see(&self, pod: &Pod) -> Result<()> {
        let mut lives = self.lives.lock();
        let Some(life) = lives.by_uid.get_mut(pod.uid()) else { return Ok(()) };
        life.pod = pod.clone();
        life.startup_s = life.startup_s.or_else(|| pod::startup_s(pod));
        for container in pod::statuses(pod).filter(|container| pod::is_running(container)) {
            if !life.logs.contains_key(&container.name) {
                life.logs.insert(container.name.clone(), self.cluster.follow_log(pod, &container.name)?);
            }
        }
        Ok(())
    }
}

impl Lives {
    fn count(&mut self, selection: &Pods, present: &[Pod], now: Timestamp) {
        for (uid, life) in self.by_uid.iter_mut().filter(|(_, life)| life.selection == *selection) {
            if !present.iter().any(|pod| pod.uid() == uid) {
                life.left.get_or_insert(now);
                life.logs.values().for_each(FollowedLog::stop);
            }
        }
        let serves = |life: &&Life| life.left.is_none() && pod::serves(&life.pod);
        let count = self.by_uid.values().filter(serves).count() as u32;
        if self.ready.last().is_none_or(|(_, last)| *last != count) {
            self.ready.push((now, count));
        }
    }

    pub fn pods(&self) -> Vec<Pod> {
        self.by_uid.values().map(|life| life.pod.clone()).collect()
    }

    pub fn replicas(&self, axis: TimeAxis) -> Replicas {
        let pod = |life: &Life| PodLife {
            name: life.pod.name().into(),
            gpus: life.gpus,
            scheduled_s: axis.seconds(life.scheduled),
            left_s: life.left.map(|at| axis.seconds(at)),
            startup_s: life.startup_s,
        };
        let mut pods: Vec<_> = self.by_uid.values().map(pod).collect();
        pods.sort_by(|a, b| a.scheduled_s.total_cmp(&b.scheduled_s).then_with(|| a.name.cmp(&b.name)));
        let ready = self.ready.iter().map(|&(at, count)| ReadyCount { time_s: axis.seconds(at), count }).collect();
        Replicas { simulated: axis.simulation.is_some(), ready, pods }
    }

    /// Stores the logs of the pods that are not among those `present`.
    pub(super) fn save_departed(&self, present: &[Pod], folder: &Path) -> Result<()> {
        let departed = self.by_uid.iter().filter(|(uid, _)| !present.iter().any(|pod| pod.uid() == *uid));
        all_ok(departed.map(|(uid, life)| {
            // A StatefulSet gives a new pod the name of one that has left.
            let path =
                folder.join(format!("{}.left-{}.log", files::slug(life.pod.name()), uid.get(..8).unwrap_or(uid)));
            files::write_with(&path, |out| {
                life.logs
                    .iter()
                    .try_for_each(|(container, log)| writeln!(out, "==> {container} <==").and_then(|()| log.copy(out)))
            })
        }))
    }
}
