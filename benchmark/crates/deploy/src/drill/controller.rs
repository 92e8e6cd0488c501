//! Does for local processes and for the simulator what Kubernetes' controllers do for pods.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use brixbench_model::{
    PodLife, ReadyCount, ReplicaCommand, Replicas, Role, SIMULATED_REPLICAS_PATH, Shutdown, Startup, TimeAxis,
};
use brixbench_scenario::process::Process;
use brixbench_scenario::{Action, Serving, Target};
use brixbench_store::{engine_names, unused_engine_name};
use futures::future::try_join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Entry, Fleet};
use crate::Deployment;
use crate::http::{Connection, Request};
use crate::local::Servers;

/// As in a Deployment, a rollout replaces one in this many replicas at once.
const ROLLOUT_DIVISOR: usize = 4;
/// The simulator answers a command once a replica has drained, which a manifest may allow hours for.
const COMMAND_LIMIT: Duration = Duration::from_secs(86_400);

pub enum Host<'a> {
    Processes { servers: &'a Servers, deployment: &'a Deployment },
    Simulator(&'a str),
}

/// A group of identical replicas.
#[derive(Clone)]
struct Group {
    name: String,
    replicas: u32,
    is_engine: bool,
    /// A new replica starts before an old one stops.
    surges: bool,
    /// Replicas are replaced when this changes.
    template: String,
    spec: Spec,
}

#[derive(Clone)]
enum Spec {
    Process(Process),
    SimulatedEngine(Role, Shutdown),
    SimulatedGateway,
}

/// One replica, from its start on. It stays in the list when it has gone.
#[derive(Clone)]
struct Member {
    name: String,
    group: Group,
    /// A local process has the port of its slot, which its successor takes over.
    slot: u32,
    began: Timestamp,
    ready: Option<Timestamp>,
    stopped: Option<Timestamp>,
    left: Option<Timestamp>,
}

pub struct Controller<'a> {
    host: Host<'a>,
    /// They follow each `scale` and `set`.
    groups: Mutex<Vec<Group>>,
    members: Mutex<Vec<Member>>,
}

impl Member {
    fn serves(&self) -> bool {
        self.ready.is_some() && self.stopped.is_none()
    }
}

fn groups_of(serving: &Serving) -> Result<Vec<Group>> {
    let stack = match serving {
        Serving::Kubernetes(stack) => stack,
        Serving::Process(processes) => {
            let group = |(index, process): (usize, &Process)| Group {
                name: process.name.clone(),
                replicas: process.replicas,
                is_engine: processes.is_engine(index),
                surges: false,
                template: format!("{:?}", (&process.command, &process.env)),
                spec: Spec::Process(process.clone()),
            };
            return Ok(processes.all.iter().enumerate().map(group).collect());
        }
        Serving::Endpoint(_) => return Ok(Vec::new()),
    };
    let described = stack.manifest.pod_groups()?;
    let engine = |role: &Role| {
        let pods = described.iter().find(|pods| pods.name == role.name);
        Group {
            name: role.name.clone(),
            replicas: role.replicas,
            is_engine: true,
            surges: pods.is_none_or(|pods| pods.surges),
            template: pods.map(|pods| pods.template.to_string()).unwrap_or_default(),
            spec: Spec::SimulatedEngine(role.clone(), pods.map(|pods| pods.shutdown).unwrap_or_default()),
        }
    };
    // The simulator's one gateway stands for all that is in front of the engines.
    let template = described.iter().filter(|pods| !pods.is_engine).map(|pods| pods.template.to_string()).collect();
    let (name, spec) = (Target::GATEWAY.into(), Spec::SimulatedGateway);
    let gateway = Group { name, replicas: 1, is_engine: false, surges: true, template, spec };
    Ok(stack.topology.roles.iter().map(engine).chain([gateway]).collect())
}

impl<'a> Controller<'a> {
    pub fn new(host: Host<'a>, serving: &Serving) -> Result<Self> {
        let (groups, now) = (groups_of(serving)?, Timestamp::now());
        let simulated = serving.stack().map(|stack| engine_names(&stack.topology)).unwrap_or_default();
        let (mut simulated, mut members) = (simulated.into_iter().map(|(name, _)| name), Vec::new());
        for (group, slot) in groups.iter().flat_map(|group| (0..group.replicas).map(move |slot| (group, slot))) {
            let name = match &group.spec {
                Spec::Process(process) => process.replica_name(slot),
                Spec::SimulatedEngine(..) => simulated.next().unwrap_or_default(),
                Spec::SimulatedGateway => format!("{}-0", group.name),
            };
            members.push(Member {
                name,
                group: group.clone(),
                slot,
                began: now,
                ready: Some(now),
                stopped: None,
                left: None,
            });
        }
        Ok(Self { host, groups: groups.into(), members: members.into() })
    }

    fn groups_named(&self, target: &Target) -> Vec<Group> {
        let groups = self.groups.lock();
        let is_named = |group: &&Group| {
            target.groups.contains(&group.name) || (group.is_engine && target.groups == [Target::ENGINES])
        };
        let named: Vec<_> = groups.iter().filter(is_named).cloned().collect();
        let gateway = groups.iter().filter(|group| matches!(group.spec, Spec::SimulatedGateway));
        if named.is_empty() { gateway.cloned().collect() } else { named }
    }

    /// Gives the positions of the group's replicas that are not on their way out.
    fn live(&self, group: &Group, replica: Option<&String>) -> Vec<usize> {
        let is_wanted = |member: &Member| {
            member.group.name == group.name
                && member.stopped.is_none()
                && replica.is_none_or(|name| *name == member.name)
        };
        self.members.lock().iter().enumerate().filter(|(_, member)| is_wanted(member)).map(|(index, _)| index).collect()
    }

    fn slot_name(&self, group: &Group, slot: Option<u32>) -> (u32, String) {
        let members = self.members.lock();
        let is_taken =
            |slot: &u32| members.iter().any(|it| it.group.name == group.name && it.slot == *slot && it.left.is_none());
        let slot = slot.or_else(|| (0..u32::MAX).find(|slot| !is_taken(slot))).unwrap_or(0);
        let known = members.iter().find(|member| member.group.name == group.name && member.slot == slot);
        let name = match &group.spec {
            Spec::Process(process) => known.map_or_else(|| process.replica_name(slot), |member| member.name.clone()),
            _ => unused_engine_name(&group.name, |name| members.iter().any(|member| member.name == name)),
        };
        (slot, name)
    }

    async fn start(&self, group: &Group, slot: Option<u32>, entry: &Entry) -> Result<()> {
        let ((slot, name), began, index) = (self.slot_name(group, slot), Instant::now(), self.members.lock().len());
        let (ready, stopped, left) = (None, None, None);
        let member =
            Member { name: name.clone(), group: group.clone(), slot, began: Timestamp::now(), ready, stopped, left };
        self.members.lock().push(member);
        entry.starting(&name);
        match (&self.host, &group.spec) {
            (Host::Processes { servers, deployment }, Spec::Process(process)) => {
                servers.start_replica(process, slot, &name, deployment.settings(), deployment.ui()).await?;
            }
            (_, Spec::SimulatedEngine(role, _)) => {
                self.command(ReplicaCommand::StartEngine { name: name.clone(), role: role.clone() }).await?;
            }
            _ => self.command(ReplicaCommand::StartGateway).await?,
        }
        self.members.lock()[index].ready = Some(Timestamp::now());
        entry.ready(&name, Startup { model_load_s: Some(began.elapsed().as_secs_f64()), ..Startup::default() });
        Ok(())
    }

    async fn stop(&self, index: usize, is_graceful: bool, entry: &Entry) -> Result<()> {
        let Member { name, group, stopped, .. } = self.members.lock()[index].clone();
        if stopped.is_some() {
            return Ok(());
        }
        self.members.lock()[index].stopped = Some(Timestamp::now());
        entry.hit(&name);
        match (&self.host, group.spec) {
            (Host::Processes { servers, .. }, _) => servers.stop_replica(&name, is_graceful).await?,
            (_, Spec::SimulatedEngine(_, shutdown)) => {
                self.command(ReplicaCommand::StopEngine { name, shutdown: is_graceful.then_some(shutdown) }).await?;
            }
            _ => self.command(ReplicaCommand::StopGateway { is_graceful }).await?,
        }
        self.members.lock()[index].left = Some(Timestamp::now());
        Ok(())
    }

    async fn command(&self, command: ReplicaCommand) -> Result<()> {
        let Host::Simulator(url) = self.host else { return Ok(()) };
        let request = Request::new(http::Method::POST, SIMULATED_REPLICAS_PATH, serde_json::to_vec(&command)?);
        let (status, body) = Connection::direct(url, false)?.send(&request, COMMAND_LIMIT).await?;
        ensure!(status.is_success(), "the simulator refused: {}", String::from_utf8_lossy(&body));
        Ok(())
    }

    /// Kubernetes starts a deleted pod's successor at once. A local process has to free its port first.
    async fn replace(&self, index: usize, is_graceful: bool, entry: &Entry) -> Result<()> {
        let Member { group, slot, .. } = self.members.lock()[index].clone();
        if let Host::Simulator(_) = self.host {
            return tokio::try_join!(self.stop(index, is_graceful, entry), self.start(&group, None, entry)).map(drop);
        }
        self.stop(index, is_graceful, entry).await?;
        self.start(&group, Some(slot), entry).await
    }

    async fn roll(&self, group: &Group, replica: Option<&String>, entry: &Entry) -> Result<()> {
        let old = self.live(group, replica);
        let turns = Semaphore::new(old.len().div_ceil(ROLLOUT_DIVISOR));
        let replace = async |index: usize| {
            let (turn, slot) = (turns.acquire().await?, self.members.lock()[index].slot);
            if group.surges {
                self.start(group, None, entry).await?;
                drop(turn);
                return self.stop(index, true, entry).await;
            }
            self.stop(index, true, entry).await?;
            self.start(group, Some(slot), entry).await
        };
        try_join_all(old.into_iter().map(&replace)).await.map(drop)
    }

    async fn resize(&self, group: &Group, entry: &Entry) -> Result<()> {
        let live = self.live(group, None);
        let surplus = live.iter().skip(group.replicas as usize).map(|&index| self.stop(index, true, entry));
        let missing = (live.len()..group.replicas as usize).map(|_| self.start(group, None, entry));
        tokio::try_join!(try_join_all(surplus), try_join_all(missing)).map(drop)
    }

    /// Gives the group as it was before.
    fn update(&self, group: &Group) -> Option<Group> {
        let mut groups = self.groups.lock();
        groups.iter_mut().find(|known| known.name == group.name).map(|known| std::mem::replace(known, group.clone()))
    }

    async fn roll_out(&self, group: Group, entry: &Entry) -> Result<()> {
        if self.update(&group).is_some_and(|old| old.template != group.template) {
            self.roll(&group, None, entry).await?;
        }
        self.resize(&group, entry).await
    }
}

#[async_trait(?Send)]
impl Fleet for Controller<'_> {
    fn ready(&self, target: Option<&Target>) -> BTreeMap<String, bool> {
        let named = target.map(|target| (self.groups_named(target), &target.replica));
        let is_meant = |member: &&Member| match &named {
            Some((groups, replica)) => {
                groups.iter().any(|group| group.name == member.group.name)
                    && replica.iter().all(|it| *it == member.name)
            }
            None => member.group.is_engine,
        };
        let members = self.members.lock();
        members
            .iter()
            .filter(is_meant)
            .filter(|it| it.serves())
            .map(|it| (it.name.clone(), it.group.is_engine))
            .collect()
    }

    async fn act(&self, action: &Action, victim: Option<&str>, entry: &Entry) -> Result<()> {
        match action {
            Action::Kill(_) | Action::Stop(_) => {
                let index =
                    self.members.lock().iter().position(|member| member.serves() && Some(&*member.name) == victim);
                let Some(index) = index else { return Ok(()) };
                self.replace(index, matches!(action, Action::Stop(_)), entry).await?;
            }
            Action::Restart(target) => {
                try_join_all(self.groups_named(target).iter().map(|it| self.roll(it, target.replica.as_ref(), entry)))
                    .await?;
            }
            Action::Scale(target, replicas) => {
                let scaled = |group| self.roll_out(Group { replicas: *replicas, ..group }, entry);
                try_join_all(self.groups_named(target).into_iter().map(scaled)).await?;
            }
            Action::Set { serving, .. } => {
                try_join_all(groups_of(serving)?.into_iter().map(|group| self.roll_out(group, entry))).await?;
            }
            Action::Apply { .. } => entry.skip(),
        }
        Ok(())
    }

    fn replicas(&self, axis: TimeAxis) -> Option<Replicas> {
        let members = self.members.lock();
        let engines = || members.iter().filter(|member| member.group.is_engine);
        let life = |member: &Member| PodLife {
            name: member.name.clone(),
            gpus: if let Spec::SimulatedEngine(role, _) = &member.group.spec { role.tensor_parallel } else { 0 },
            scheduled_s: axis.seconds(member.began),
            left_s: member.left.map(|at| axis.seconds(at)),
            startup_s: member
                .ready
                .filter(|at| *at > member.began)
                .map(|at| axis.seconds(at) - axis.seconds(member.began)),
        };
        let mut changes: Vec<_> = engines().flat_map(|member| [member.ready, member.stopped]).flatten().collect();
        changes.sort();
        changes.dedup();
        let count = |at: Timestamp| {
            let serves =
                |it: &&Member| it.ready.is_some_and(|ready| ready <= at) && it.stopped.is_none_or(|stop| stop > at);
            ReadyCount { time_s: axis.seconds(at), count: engines().filter(serves).count() as u32 }
        };
        let (ready, pods) = (changes.into_iter().map(count).collect(), engines().map(life).collect());
        Some(Replicas { simulated: axis.simulation.is_some(), ready, pods })
    }
}
