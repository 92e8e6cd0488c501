//! What an event can be aimed at.

use anyhow::Result;
use brixbench_model::text::suggestion;

use crate::plan::{Provider, Serving};
use crate::process::{MAX_REPLICAS, Part, Processes};
use crate::yaml::Spot;

const MAX_PODS: u32 = 1000;

#[derive(Clone, Debug)]
pub struct Target {
    /// As the scenario writes it.
    pub name: String,
    /// The names of the pod groups or the processes that it stands for.
    pub groups: Vec<String>,
    /// Only this replica of a local process is meant.
    pub replica: Option<String>,
}

impl Target {
    /// These two also name the groups that no manifest describes: a provider's gateway, and someone else's engines.
    pub const ENGINES: &str = "engines";
    pub const GATEWAY: &str = "gateway";
}

/// A group of identical pods or processes.
struct Group {
    name: String,
    /// Its roles, and `engines` or `gateway`.
    aliases: Vec<String>,
    /// Only local processes have replicas with known names.
    replica_names: Vec<String>,
    replicas: u32,
    can_restart: bool,
    /// The most replicas that it can be scaled to, with the reason. It cannot be scaled at all where that is 0.
    limit: (u32, &'static str),
}

pub(super) struct Targets(Vec<Group>);

impl Group {
    fn found_on_the_cluster(name: &str) -> Self {
        let limit = (MAX_PODS, "that is the limit of a drill");
        Self {
            name: name.into(),
            aliases: Vec::new(),
            replica_names: Vec::new(),
            replicas: 1,
            can_restart: true,
            limit,
        }
    }
}

impl Targets {
    pub fn of(serving: &Serving) -> Result<Self> {
        let stack = match serving {
            Serving::Kubernetes(stack) => stack,
            Serving::Process(processes) => return Ok(Self::of_processes(processes)),
            Serving::Endpoint(_) => return Ok(Self(Vec::new())),
        };
        let has_own_gateway = match &stack.provider {
            Provider::Service(running) => running.pods.is_some(),
            Provider::Aibrix(_) | Provider::Llmd(_) => true,
            Provider::Plain(_) | Provider::Dynamo(_) => false,
        };
        let mut groups = Vec::from_iter(has_own_gateway.then(|| Group::found_on_the_cluster(Target::GATEWAY)));
        let described = stack.manifest.pod_groups()?;
        if described.is_empty() {
            groups.push(Group::found_on_the_cluster(Target::ENGINES));
        }
        // Beside a router there may be a cache or a database, and only a name tells those apart.
        let others = described.iter().filter(|group| !group.is_engine).count();
        for mut pods in described {
            let is_frontend = pods.roles.iter().any(|role| role.eq_ignore_ascii_case("frontend"));
            if pods.is_engine {
                pods.roles.push(Target::ENGINES.into());
            } else if !has_own_gateway && (others == 1 || is_frontend) {
                pods.roles.push(Target::GATEWAY.into());
            }
            let usual = Group::found_on_the_cluster(&pods.name);
            let limit =
                if pods.fields.replicas.is_some() { usual.limit } else { (0, "its object has no count of its own") };
            let can_restart = pods.fields.pod_metadata.is_some();
            groups.push(Group { aliases: pods.roles, replicas: pods.replicas, can_restart, limit, ..usual });
        }
        Ok(Self(groups))
    }

    fn of_processes(processes: &Processes) -> Self {
        let group = |(index, process): (usize, &crate::process::Process)| {
            let is_named = |part: &Part| match part {
                Part::Urls(name) | Part::Port { process: Some(name), .. } => *name == process.name,
                _ => false,
            };
            let is_front = index == processes.serves;
            let limit = match processes.all.iter().flat_map(|other| other.parts()).any(is_named) {
                _ if is_front => (1, "the load goes to one address"),
                true => (process.replicas, "another process is given a fixed list of its addresses"),
                false => (MAX_REPLICAS, "that is the limit for one process"),
            };
            let alias = match processes.is_engine(index) {
                true => Some(Target::ENGINES),
                false => is_front.then_some(Target::GATEWAY),
            };
            Group {
                name: process.name.clone(),
                aliases: alias.into_iter().map(Into::into).collect(),
                replica_names: process.replica_names(),
                replicas: process.replicas,
                can_restart: true,
                limit,
            }
        };
        Self(processes.all.iter().enumerate().map(group).collect())
    }

    /// A group's own name comes before a role, and a role before a replica.
    pub fn find(&self, spot: &Spot) -> Result<Target> {
        let name = spot.text()?.trim();
        let having = |names: fn(&Group) -> &[String]| {
            let fits = |group: &&Group| names(group).iter().any(|known| known.eq_ignore_ascii_case(name));
            Some(self.0.iter().filter(fits).map(|group| group.name.clone()).collect::<Vec<_>>())
                .filter(|it| !it.is_empty())
        };
        if let Some(groups) = having(|it| std::slice::from_ref(&it.name)).or_else(|| having(|it| &it.aliases)) {
            return Ok(Target { name: name.into(), groups, replica: None });
        }
        if let Some(group) = self.0.iter().find(|group| group.replica_names.iter().any(|known| known == name)) {
            return Ok(Target { name: name.into(), groups: vec![group.name.clone()], replica: Some(name.into()) });
        }
        let names =
            self.0.iter().flat_map(|group| group.aliases.iter().chain([&group.name]).chain(&group.replica_names));
        let known = Vec::from_iter(names.map(String::as_str).collect::<std::collections::BTreeSet<_>>());
        Err(spot.error(format!("the case has no `{name}`{}", suggestion(name, &known))))
    }

    fn groups_of<'t>(&'t self, target: &'t Target) -> impl Iterator<Item = &'t Group> {
        self.0.iter().filter(|group| target.groups.contains(&group.name))
    }

    pub fn to_restart(&self, target: Target) -> Result<Target, String> {
        let fixed = self.groups_of(&target).find(|group| !group.can_restart).map(|group| group.name.clone());
        fixed
            .map_or(Ok(target), |name| Err(format!("the kind of `{name}` has no rolling restart; use `stop` or `set`")))
    }

    pub fn to_scale(&self, target: Target, replicas: u32) -> Result<Target, String> {
        match self.groups_of(&target).collect::<Vec<_>>()[..] {
            [group] if target.replica.is_some() => return Err(format!("this is one replica; scale `{}`", group.name)),
            [group] => group.check_count(replicas)?,
            _ => return Err(format!("this stands for several workloads; name one of {}", target.groups.join(", "))),
        }
        Ok(target)
    }

    pub fn check_rollout(&self, next: &Self) -> Result<(), String> {
        if !self.0.iter().map(|group| &group.name).eq(next.0.iter().map(|group| &group.name)) {
            return Err("these values add, remove or rename a workload, which is no rolling upgrade".into());
        }
        let mut resized =
            self.0.iter().zip(&next.0).filter(|(old, new)| old.replicas != new.replicas && old.limit.0 > 0);
        resized.try_for_each(|(old, new)| old.check_count(new.replicas))
    }
}

impl Group {
    fn check_count(&self, replicas: u32) -> Result<(), String> {
        match self.limit {
            (0, reason) => Err(format!("`{}` cannot be scaled, since {reason}; use `set`", self.name)),
            (most, reason) if replicas > most => {
                Err(format!("`{}` cannot grow beyond {most}, since {reason}", self.name))
            }
            _ => Ok(()),
        }
    }
}
