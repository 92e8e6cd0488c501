//! The model, roles and replicas that a manifest describes.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use brixbench_model::{Role, Stage, Topology};
use serde_json::Value;

use super::command_line::CommandLine;
use super::{MODEL_LABEL, Manifest, Object, dynamo_graph, items};

/// On a workload or its pod template: multiplies that role's simulated times.
const SLOWDOWN: &str = "brixbench.aibrix.ai/simulated-slowdown";

/// Identical pods.
pub struct Group<'a> {
    pub name: &'a str,
    /// What the stack calls their role.
    pub role: Option<&'a str>,
    /// `None` where they are not a number.
    pub replicas: Option<u64>,
    /// Where their object names it, and no command does.
    model: Option<&'a str>,
    metadata: &'a Value,
    pub containers: Vec<&'a Value>,
    /// What the containers get besides their own.
    env: Vec<&'a Value>,
}

pub fn topology(manifest: &Manifest) -> Result<Topology> {
    let mut topology = Topology::default();
    let mut others = Vec::new();
    for object in &manifest.objects {
        for group in groups(object) {
            let command = group.command();
            let model = group.model(&command);
            topology.routing = topology.routing.or_else(|| command.routing());
            let is_engine = model.is_some() && !group.is_frontend();
            let role = group.role(object, &command)?;
            if is_engine {
                topology.model = topology.model.or(model);
                topology.roles.push(role);
            } else {
                others.push(role);
            }
        }
    }
    // Beside a known engine the rest are routers, caches and the like.
    if topology.roles.is_empty() {
        topology.roles = others;
    }
    topology.roles.retain(|role| role.replicas > 0);
    if topology.roles.is_empty() {
        topology.roles.push(Role::new("engine", Stage::Both, 1));
    }
    Ok(topology)
}

/// The flags and variables of the engines, as in `--max-num-seqs` and `decode.env.NCCL_DEBUG`.
pub fn engine_settings(manifest: &Manifest) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    for object in &manifest.objects {
        for group in groups(object) {
            let command = group.command();
            let prefix = match group.role(object, &command).map(|role| role.stage) {
                Ok(Stage::Prefill) => "prefill.",
                Ok(Stage::Decode) => "decode.",
                _ => "",
            };
            if command.model().is_some() {
                settings.extend(command.settings().map(|(name, value)| (format!("{prefix}{name}"), value)));
            }
        }
    }
    settings
}

pub fn groups(object: &Object) -> Vec<Group<'_>> {
    let spec = &object.body["spec"];
    let replicas = |spec: &Value| if spec["replicas"].is_null() { Some(1) } else { spec["replicas"].as_u64() };
    match object.kind.as_str() {
        "Pod" => vec![Group::of(&object.name, Some(1), &object.body)],
        "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" => {
            vec![Group::of(&object.name, replicas(spec), &spec["template"])]
        }
        "LeaderWorkerSet" => {
            let templates = &spec["leaderWorkerTemplate"];
            let template = templates.get("leaderTemplate").unwrap_or(&templates["workerTemplate"]);
            vec![Group::of(&object.name, replicas(spec), template)]
        }
        "StormService" => {
            let groups = items(&spec["template"]["spec"]["roles"]).map(|role| {
                let name = role["name"].as_str().unwrap_or(&object.name);
                let count = replicas(spec).zip(replicas(role)).map(|(sets, pods)| sets.saturating_mul(pods));
                Group { role: Some(name), ..Group::of(name, count, &role["template"]) }
            });
            groups.collect()
        }
        dynamo_graph::KIND => {
            let group = |dynamo_graph::Component { name, role, spec, metadata, containers, env }| Group {
                name,
                role,
                replicas: replicas(spec),
                model: None,
                metadata,
                containers,
                env,
            };
            dynamo_graph::components(object).into_iter().map(group).collect()
        }
        "RayClusterFleet" => {
            let head = Group::of(&object.name, replicas(spec), &spec["template"]["spec"]["headGroupSpec"]["template"]);
            vec![Group { model: spec["template"]["metadata"]["labels"][MODEL_LABEL].as_str(), ..head }]
        }
        "RayCluster" | "RayService" => {
            let cluster = spec.get("rayClusterConfig").unwrap_or(spec);
            let head = Group::of(&object.name, Some(1), &cluster["headGroupSpec"]["template"]);
            // Ray Serve's configuration may name the model, so a cluster is an engine without one in its command.
            let has_model = CommandLine::of(&head.containers, &[]).model().is_some();
            vec![Group { model: (!has_model).then_some(&object.name), ..head }]
        }
        "LLMInferenceService" => {
            let model = spec["model"]["name"].as_str().or(Some(&object.name));
            let parts = match spec.get("prefill") {
                Some(prefill) => vec![(Some("prefill"), prefill), (Some("decode"), spec)],
                None => vec![(None, spec)],
            };
            let groups = parts.into_iter().map(|(role, part)| Group {
                role,
                model,
                containers: items(&part["template"]["containers"]).collect(),
                ..Group::of(role.unwrap_or(&object.name), replicas(part), &Value::Null)
            });
            groups.collect()
        }
        _ => Vec::new(),
    }
}

impl<'a> Group<'a> {
    fn of(name: &'a str, replicas: Option<u64>, template: &'a Value) -> Self {
        let metadata = &template["metadata"];
        let role = ["llm-d.ai/role", "role-name", "role"].iter().find_map(|label| metadata["labels"][label].as_str());
        let containers = items(&template["spec"]["containers"]).collect();
        Self { name, role, replicas, model: None, metadata, containers, env: Vec::new() }
    }

    pub fn command(&self) -> CommandLine {
        CommandLine::of(&self.containers, &self.env)
    }

    pub fn model(&self, command: &CommandLine) -> Option<String> {
        let label = self.metadata["labels"][MODEL_LABEL].as_str();
        label.or(self.model).map(Into::into).or_else(|| command.model())
    }

    pub fn is_frontend(&self) -> bool {
        self.role.is_some_and(|role| role.eq_ignore_ascii_case("frontend"))
    }

    pub fn role(&self, object: &Object, command: &CommandLine) -> Result<Role> {
        let mode = command.value(&["--disaggregation-mode"]);
        let stage = match mode.as_deref().or(self.role) {
            Some("prefill") => Stage::Prefill,
            Some("decode") => Stage::Decode,
            _ if command.has(&["--is-prefill-worker"]) => Stage::Prefill,
            _ if command.has(&["--is-decode-worker"]) => Stage::Decode,
            _ => match command.kv_setting("kv_role").as_deref() {
                Some("kv_producer") => Stage::Prefill,
                Some("kv_consumer") => Stage::Decode,
                _ => Stage::Both,
            },
        };
        let number = |flags: &[&str]| command.value(flags).and_then(|text| text.parse().ok()).filter(|n: &u32| *n > 0);
        let slowdown = [self.metadata, &object.body["metadata"]].iter().find_map(|m| m["annotations"].get(SLOWDOWN));
        let slowdown = slowdown.map_or(Some(1.0), |value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        ensure!(slowdown.is_some_and(|n| (0.01..=100.0).contains(&n)), "{SLOWDOWN} must be a number from 0.01 to 100");
        let Some(replicas) = self.replicas.and_then(|count| count.try_into().ok()) else {
            let place = object.origin.as_deref().unwrap_or_default();
            bail!("{place}: the replicas of {} must be a whole number, without quotes", self.name);
        };
        Ok(Role {
            tensor_parallel: number(&["--tensor-parallel-size", "-tp", "--tp", "--tp-size"]).unwrap_or(1),
            max_batch: number(&["--max-num-seqs", "--max-running-requests", "--max-batch-size"]),
            prefix_caching: !command.has(&["--no-enable-prefix-caching", "--disable-radix-cache"]),
            kv_cache_tokens: number(&["--max-total-tokens"]).map(u64::from).or_else(|| {
                let block_tokens = number(&["--block-size"]).unwrap_or(16);
                Some(u64::from(number(&["--num-gpu-blocks-override"])?) * u64::from(block_tokens))
            }),
            kv_backend: command.kv_backend(),
            simulated_slowdown: slowdown.unwrap_or(1.0),
            ..Role::new(self.name, stage, replicas)
        })
    }
}
