//! The pods that a load counts on, and whether they are still the ones that serve.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::{Check, Cluster, Meta, Pod, Pods, first_cause, pod};

const ELASTIC: &str = "; if the engines are meant to come and go, set `elastic: true`";

/// What may happen to a roster's pods without ending the load. None may crash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leeway {
    /// For engines: the metrics are those of exactly these.
    None,
    /// For gateways and clients: more may come, and one may turn unready.
    Growth,
    /// For engines under an autoscaler.
    Elastic,
}

#[derive(Clone)]
pub struct Roster {
    selection: Pods,
    pods: Vec<Pod>,
    leeway: Leeway,
    said: Arc<Mutex<HashSet<String>>>,
}

#[derive(Clone, Copy, derive_more::Display)]
pub enum Change<'a> {
    #[display("it was deleted")]
    Deleted,
    #[display("{_0}")]
    Stopped(&'a str),
    #[display("it stopped being ready")]
    Unready,
    #[display("it joined the engines")]
    Added,
}

/// Tells whether the event of a drill has made this change.
type Explanation<'a> = dyn Fn(&Pod, Change) -> bool + 'a;

/// One that has run to its end, or been evicted, stays listed.
fn is_live(pod: &Pod) -> bool {
    !matches!(pod::phase(pod), "Succeeded" | "Failed")
}

impl Roster {
    pub fn new(selection: &Pods, mut pods: Vec<Pod>, leeway: Leeway) -> Self {
        pods.retain(|pod| pod::phase(pod) == "Running");
        Self { selection: selection.clone(), pods, leeway, said: Arc::default() }
    }

    pub(crate) fn uids(&self) -> impl Iterator<Item = &str> {
        self.pods.iter().map(Meta::uid)
    }

    /// Each pod that is not as it was, with what happened and whether that ends a load.
    fn changes<'a>(&'a self, now: &'a [Pod], when: &str, is_explained: &Explanation) -> Vec<(&'a Pod, String, bool)> {
        let mut changes = Vec::new();
        let mut add = |pod: &'a Pod, change: Change| {
            if is_explained(pod, change) {
                return;
            }
            let is_fatal = match change {
                Change::Stopped(_) => true,
                Change::Deleted => self.leeway != Leeway::Elastic,
                Change::Unready | Change::Added => self.leeway == Leeway::None,
            };
            let may_be_meant = self.leeway == Leeway::None && !matches!(change, Change::Stopped(_));
            changes.push((pod, format!("{change} {when}{}", if may_be_meant { ELASTIC } else { "" }), is_fatal));
        };
        for old in &self.pods {
            let Some(pod) = now.iter().find(|pod| pod.uid() == old.uid() && !pod.is_terminating()) else {
                add(old, Change::Deleted);
                continue;
            };
            match pod::stopped_since(old, pod) {
                Some(cause) => add(pod, Change::Stopped(&cause)),
                None if pod::is_ready(old) && !pod::is_ready(pod) => add(pod, Change::Unready),
                None => {}
            }
        }
        if self.leeway != Leeway::Growth {
            let was_ready = |pod: &Pod| self.pods.iter().any(|old| old.uid() == pod.uid() && pod::is_ready(old));
            let added = now.iter().filter(|pod| pod::serves(pod) && !was_ready(pod));
            added.for_each(|pod| add(pod, Change::Added));
        }
        changes
    }
}

impl Cluster {
    /// The selection's pods as they are now.
    pub(crate) async fn roster(&self, selection: &Pods, leeway: Leeway) -> Result<Roster> {
        Ok(Roster::new(selection, self.pods(std::slice::from_ref(selection)).await?, leeway))
    }

    /// The same once all are ready, since a workload's status lags behind a pod that has just been lost.
    pub async fn ready_roster(&self, selection: &Pods, leeway: Leeway) -> Result<Roster> {
        let all_ready = |pods: Vec<Pod>| {
            let mut live = pods.iter().filter(|pod| is_live(pod) && leeway == Leeway::None);
            match live.find(|pod| !pod::serves(pod)) {
                Some(pod) => Check::Waiting(format!("{} is not ready", pod.name())),
                None => Check::Ready(Roster::new(selection, pods, leeway)),
            }
        };
        self.await_pods(selection, "of the engines", all_ready).await
    }

    /// Whether nothing at all has happened to the pods.
    pub(crate) async fn is_unchanged(&self, roster: &Roster) -> bool {
        let now = self.pods(std::slice::from_ref(&roster.selection)).await;
        now.is_ok_and(|now| roster.changes(&now, "", &|_, _| false).is_empty())
    }

    /// Fails where a load would already be on other pods than those that were ready.
    pub async fn call_roll(&self, roster: &Roster) -> Result<()> {
        self.judge_changes(
            roster,
            &self.pods(std::slice::from_ref(&roster.selection)).await?,
            "before the load",
            &|_, _| false,
        )
        .await
    }

    /// Returns with the first change that a load cannot be trusted across.
    pub async fn disturbance(&self, rosters: &[Roster]) -> anyhow::Error {
        first_cause(rosters.iter().map(|roster| self.await_disturbance(roster))).await
    }

    async fn await_disturbance(&self, roster: &Roster) -> Result<Infallible> {
        let mut watch = roster.selection.watch(self).await?;
        loop {
            watch.changed().await?;
            self.judge_changes(roster, &watch.objects()?, "during the load", &|_, _| false).await?;
        }
    }

    /// Fails on a change that `is_explained` does not cover, and gives the roster that the next change is held against.
    pub(crate) async fn judge_unexplained(
        &self,
        roster: Roster,
        now: &[Pod],
        is_explained: impl Fn(&Pod, Change) -> bool,
    ) -> Result<Roster> {
        self.judge_changes(&roster, now, "during the load, which no event explains", &is_explained).await?;
        let staying = now.iter().filter(|pod| !pod.is_terminating()).cloned().collect();
        Ok(Roster { said: roster.said, ..Roster::new(&roster.selection, staying, roster.leeway) })
    }

    async fn judge_changes(
        &self,
        roster: &Roster,
        now: &[Pod],
        when: &str,
        is_explained: &Explanation<'_>,
    ) -> Result<()> {
        for (pod, change, is_fatal) in roster.changes(now, when, is_explained) {
            if is_fatal {
                return Err(self.explain(pod, &change).await);
            }
            let text = format!("pod {}: {change}", pod.name());
            match roster.leeway {
                // It is what the case is about, and `replicas.json` has it.
                Leeway::Elastic if roster.said.lock().insert(text.clone()) => self.ui.note(&text),
                Leeway::Elastic => {}
                _ => self.warn(format!("{text}, so it got only a part of it")),
            }
        }
        Ok(())
    }
}
