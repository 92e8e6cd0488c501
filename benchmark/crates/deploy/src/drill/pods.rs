//! A drill on a cluster. An event changes an object, and Kubernetes' controllers do the rest while the pods are watched.

mod objects;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use brixbench_scenario::manifest::{Fields, PodGroup};
use brixbench_scenario::{Action, Serving, Target};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::Value;

use self::objects::Applied;
use super::{Entry, Fleet};
use crate::Site;
use crate::cluster::{Change, Leeway, Meta, ObjectRef, Pod, Pods, Roster, pod};
use crate::errors::first_cause;

/// `kubectl rollout restart` sets the same annotation.
const RESTARTED_AT: &str = "kubectl.kubernetes.io~1restartedAt";
/// The pods of one engine that spans several go down together.
const ENGINE_OF_SEVERAL_PODS: &str = "leaderworkerset.sigs.k8s.io/group-key";
const POLL: Duration = Duration::from_millis(50);

/// A group of identical pods.
struct Group {
    name: String,
    is_engine: bool,
    selection: Pods,
    /// The objects that make its pods. Those of a group that no manifest describes are found on the cluster.
    workloads: Vec<(ObjectRef, Fields)>,
    /// The pods as they were last seen, with those on their way out.
    seen: Mutex<Vec<Pod>>,
    roster: Roster,
}

/// While an event is under way, it explains these changes in one group.
struct Expectation {
    group: usize,
    entry: Entry,
    /// The pods that were there before, by uid.
    earlier: BTreeSet<String>,
    /// Only these may go, unless any may.
    leaving: Option<BTreeSet<String>>,
    /// Pods may also crash or turn unready.
    allows_faults: bool,
    is_open: bool,
}

/// A group has settled once these pods have gone and this many serve.
struct Goal {
    expectation: usize,
    gone: Vec<Pod>,
    serving: usize,
}

pub struct Workloads<'a> {
    site: &'a Site,
    groups: Vec<Group>,
    /// The manifest's groups, as the latest `set` has left them.
    described: Mutex<Vec<PodGroup>>,
    expectations: Mutex<Vec<Expectation>>,
    applied: Applied<'a>,
}

/// An engine of several pods counts once.
fn serves(pod: &Pod) -> bool {
    pod::serves(pod) && !pod::is_follower(pod)
}

impl Group {
    async fn new(site: &Site, name: &str, is_engine: bool, selection: Pods) -> Result<Self> {
        let leeway = match (is_engine, site.stack.is_elastic) {
            (true, true) => Leeway::Elastic,
            (true, false) => Leeway::None,
            (false, _) => Leeway::Growth,
        };
        let pods = site.cluster.pods(std::slice::from_ref(&selection)).await?;
        let roster = Roster::new(&selection, pods.clone(), leeway);
        Ok(Self { name: name.into(), is_engine, selection, workloads: Vec::new(), seen: pods.into(), roster })
    }

    async fn found(site: &Site, name: &str, is_engine: bool, selection: Pods) -> Result<Self> {
        let mut group = Self::new(site, name, is_engine, selection).await?;
        for pod in group.pods() {
            let workload = site.cluster.workload_of(&pod).await?;
            group
                .workloads
                .extend(workload.filter(|(found, _)| group.workloads.iter().all(|(known, _)| known != found)));
        }
        Ok(group)
    }

    fn pods(&self) -> Vec<Pod> {
        self.seen.lock().iter().filter(|pod| !pod.is_terminating() && !pod::has_ended(pod)).cloned().collect()
    }

    fn serving(&self) -> usize {
        self.seen.lock().iter().filter(|pod| serves(pod)).count()
    }
}

impl<'a> Workloads<'a> {
    pub async fn find(site: &'a Site) -> Result<Self> {
        // A later run must not take what the events leave for what the scenario describes.
        site.editor.forget_identity().await?;
        let (described, mut groups) = (site.stack.manifest.pod_groups()?, Vec::new());
        for pods in &described {
            let object = &site.stack.manifest.objects[pods.object];
            let Some(mut selection) = site.pods_of(object) else { continue };
            let labels = [selection.labels.as_str()].into_iter().chain(pods.labels.as_deref());
            selection.labels = labels.filter(|labels| !labels.is_empty()).collect::<Vec<_>>().join(",");
            let workloads = vec![(site.cluster.place(object, &site.stack.namespace).await?, pods.fields.clone())];
            groups.push(Group { workloads, ..Group::new(site, &pods.name, pods.is_engine, selection).await? });
        }
        for selection in site.engine_pods().into_iter().filter(|_| described.is_empty()) {
            groups.push(Group::found(site, Target::ENGINES, true, selection).await?);
        }
        for (role, selection) in site.other_pods() {
            groups.push(match role {
                Target::GATEWAY => Group::found(site, role, false, selection).await?,
                _ => Group::new(site, "", false, selection).await?,
            });
        }
        Ok(Self {
            site,
            groups,
            described: described.into(),
            expectations: Mutex::default(),
            applied: Applied::new(site),
        })
    }

    fn named<'s>(&'s self, target: &'s Target) -> impl Iterator<Item = (usize, &'s Group)> {
        self.groups.iter().enumerate().filter(|(_, group)| target.groups.contains(&group.name))
    }

    /// Gives the position of the expectation. Without `leaving`, any of the group's pods may go.
    fn expect(&self, group: usize, entry: &Entry, leaving: Option<&[Pod]>, allows_faults: bool) -> usize {
        let uids = |pods: &[Pod]| pods.iter().map(|pod| pod.uid().to_owned()).collect();
        let (earlier, leaving) = (uids(&self.groups[group].seen.lock()), leaving.map(uids));
        let mut expectations = self.expectations.lock();
        expectations.push(Expectation { group, entry: entry.clone(), earlier, leaving, allows_faults, is_open: true });
        expectations.len() - 1
    }

    fn goal(&self, group: usize, entry: &Entry, gone: Vec<Pod>, serving: usize) -> Goal {
        let is_shrinking = serving < self.groups[group].serving();
        Goal { expectation: self.expect(group, entry, Some(&gone[..]).filter(|_| !is_shrinking), false), gone, serving }
    }

    async fn settle(&self, Goal { expectation, gone, serving }: Goal) -> Result<()> {
        let group = &self.groups[self.expectations.lock()[expectation].group];
        // A pod that is updated in place keeps its uid, and restarts.
        let is_old =
            |pod: &Pod| gone.iter().any(|old| old.uid() == pod.uid() && pod::restarts(old) == pod::restarts(pod));
        let is_leaving = || group.seen.lock().iter().any(|pod| is_old(pod) || pod.is_terminating());
        // An autoscaler has its own idea of the count.
        while is_leaving() || (group.serving() != serving && !(self.site.stack.is_elastic && group.serving() > serving))
        {
            tokio::time::sleep(POLL).await;
        }
        self.expectations.lock()[expectation].is_open = false;
        Ok(())
    }

    async fn delete(&self, victim: &str, is_graceful: bool, entry: &Entry) -> Result<Vec<Goal>> {
        let holder =
            |(index, group): (usize, &Group)| Some((index, group.pods().into_iter().find(|it| it.name() == victim)?));
        let Some((group, pod)) = self.groups.iter().enumerate().find_map(holder) else { return Ok(Vec::new()) };
        let engine = pod.label(ENGINE_OF_SEVERAL_PODS);
        let mut gone = self.groups[group].pods();
        gone.retain(|it| it.uid() == pod.uid() || (engine.is_some() && it.label(ENGINE_OF_SEVERAL_PODS) == engine));
        let goal = self.goal(group, entry, gone, self.groups[group].serving());
        // Its requests may fail before the API server's answer is here.
        entry.hit(victim);
        self.site.editor.delete_pod(&pod, is_graceful).await?;
        Ok(vec![goal])
    }

    async fn restart(&self, target: &Target, entry: &Entry) -> Result<Vec<Goal>> {
        let (mut goals, now) = (Vec::new(), jiff::Timestamp::now().to_string());
        for (index, group) in self.named(target) {
            goals.push(self.goal(index, entry, group.pods(), group.serving()));
            let workloads =
                Some(&group.workloads).filter(|all| !all.is_empty()).context("its pods have no workload")?;
            for (workload, fields) in workloads {
                let metadata =
                    fields.pod_metadata.as_ref().with_context(|| format!("{workload} has no rolling restart"))?;
                self.set_field(workload, &format!("{metadata}/annotations/{RESTARTED_AT}"), now.clone().into()).await?;
            }
        }
        Ok(goals)
    }

    async fn scale(&self, target: &Target, replicas: u32, entry: &Entry) -> Result<Vec<Goal>> {
        let mut goals = Vec::new();
        for (index, group) in self.named(target) {
            let [(workload, Fields { replicas: Some(field), .. })] = &group.workloads[..] else {
                bail!("its pods are not those of one workload with a count of replicas");
            };
            goals.push(self.goal(index, entry, Vec::new(), replicas as usize));
            self.set_field(workload, field, replicas.into()).await?;
        }
        Ok(goals)
    }

    /// A merge patch replaces a list as a whole, so it carries all of the spec.
    async fn set_field(&self, workload: &ObjectRef, pointer: &str, value: Value) -> Result<()> {
        let mut object: Value = self.site.cluster.get_existing(workload).await?;
        let field = pointer.split('/').skip(1).try_fold(&mut object, |parent, key| match parent {
            Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
            Value::Object(_) | Value::Null => Some(&mut parent[key.replace("~1", "/")]),
            _ => None,
        });
        *field.with_context(|| format!("{workload} has no field {pointer}"))? = value;
        let patch = kube::api::Patch::Merge(serde_json::json!({"spec": object["spec"]}));
        self.site.editor.patch(workload, &patch).await.map(drop)
    }

    async fn roll_out(&self, serving: &Serving, entry: &Entry) -> Result<Vec<Goal>> {
        let manifest = &serving.stack().context("there are no objects to roll out")?.manifest;
        let next = manifest.pod_groups()?;
        let (before, mut goals) = (std::mem::replace(&mut *self.described.lock(), next.clone()), Vec::new());
        for (old, new) in before.iter().zip(&next) {
            let Some(index) = self.groups.iter().position(|group| group.name == new.name) else { continue };
            let gone = if old.template == new.template { Vec::new() } else { self.groups[index].pods() };
            goals.push(self.goal(index, entry, gone, new.replicas as usize));
        }
        self.site.editor.apply(&manifest.objects).await?;
        Ok(goals)
    }

    async fn follow(&self, index: usize) -> Result<Infallible> {
        let (group, cluster) = (&self.groups[index], &self.site.cluster);
        let (mut watch, mut roster) = (group.selection.watch(cluster).await?, group.roster.clone());
        loop {
            watch.changed().await?;
            let pods = watch.objects::<Pod>()?;
            roster = cluster.judge_unexplained(roster, &pods, |pod, change| self.explain(index, pod, change)).await?;
            // Of events that overlap, the latest is taken to have made a new pod.
            let expectations = self.expectations.lock();
            if let Some(latest) = expectations.iter().rfind(|it| it.group == index && it.is_open && !it.allows_faults) {
                for pod in pods.iter().filter(|pod| !latest.earlier.contains(pod.uid()) && !pod::is_follower(pod)) {
                    latest.entry.starting(pod.name());
                    pod::startup(pod).into_iter().for_each(|parts| latest.entry.ready(pod.name(), parts));
                }
            }
            *group.seen.lock() = pods;
        }
    }

    /// Says whether an event explains the change, and notes it as that event's.
    fn explain(&self, group: usize, pod: &Pod, change: Change) -> bool {
        let explains = |it: &&Expectation| {
            let is_listed = it.leaving.as_ref().map(|uids| uids.contains(pod.uid()));
            it.group == group
                && it.is_open
                && match change {
                    _ if it.allows_faults => true,
                    Change::Added => true,
                    Change::Deleted => is_listed != Some(false),
                    Change::Stopped(_) | Change::Unready => is_listed == Some(true),
                }
        };
        let expectations = self.expectations.lock();
        let Some(expectation) = expectations.iter().rfind(explains) else { return false };
        if !matches!(change, Change::Added) {
            expectation.entry.hit(pod.name());
        }
        true
    }
}

#[async_trait(?Send)]
impl Fleet for Workloads<'_> {
    fn ready(&self, target: Option<&Target>) -> BTreeMap<String, bool> {
        let is_meant = |group: &&Group| target.map_or(group.is_engine, |target| target.groups.contains(&group.name));
        let names = |group: &Group| {
            Vec::from_iter(group.pods().into_iter().filter(serves).map(|pod| (pod.name().to_owned(), group.is_engine)))
        };
        self.groups.iter().filter(is_meant).flat_map(names).collect()
    }

    async fn act(&self, action: &Action, victim: Option<&str>, entry: &Entry) -> Result<()> {
        let goals = match action {
            Action::Kill(_) | Action::Stop(_) => {
                self.delete(victim.unwrap_or_default(), matches!(action, Action::Stop(_)), entry).await?
            }
            Action::Restart(target) => self.restart(target, entry).await?,
            Action::Scale(target, replicas) => self.scale(target, *replicas, entry).await?,
            Action::Set { serving, .. } => self.roll_out(serving, entry).await?,
            Action::Apply { objects, lasting, .. } => {
                let goal = |(index, group): (usize, &Group)| Goal {
                    expectation: self.expect(index, entry, None, true),
                    gone: Vec::new(),
                    serving: group.serving(),
                };
                let goals = self.groups.iter().enumerate().map(goal).collect();
                self.applied.hold(objects, *lasting, entry).await?;
                goals
            }
        };
        try_join_all(goals.into_iter().map(|goal| self.settle(goal))).await.map(drop)
    }

    async fn watch(&self) -> Result<Infallible> {
        Err(first_cause((0..self.groups.len()).map(|index| self.follow(index))).await)
    }

    async fn finish(&self) -> Result<()> {
        self.applied.take_back_all().await
    }
}
