//! The model, roles and replicas that a manifest describes.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use brixbench_model::topology::{Role, Stage, Topology};
use serde_json::Value;

use super::{Manifest, Object};

/// On a workload or its pod template: multiplies that role's simulated times.
const SLOWDOWN: &str = "brixbench.aibrix.ai/simulated-slowdown";

/// Identical pods.
pub struct Group<'a> {
    name: &'a str,
    /// What the stack calls their role.
    role: Option<&'a str>,
    /// `None` where they are not a number.
    replicas: Option<u64>,
    metadata: &'a Value,
    containers: Vec<&'a Value>,
}

pub fn topology(manifest: &Manifest) -> Result<Topology> {
    let mut topology = Topology::default();
    let mut others = Vec::new();
    for object in &manifest.objects {
        for group in groups(object) {
            let command = CommandLine::of(&group.containers);
            let label = group.metadata["labels"]["model.aibrix.ai/name"].as_str().map(String::from);
            let model = label.or_else(|| command.model());
            topology.routing = topology.routing.or_else(|| command.value(&["--router-mode"]));
            let is_engine = model.is_some() && !group.role.is_some_and(|role| role.eq_ignore_ascii_case("frontend"));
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
            vec![Group::of(
                &object.name,
                replicas(spec),
                templates.get("leaderTemplate").unwrap_or(&templates["workerTemplate"]),
            )]
        }
        "StormService" => (spec["template"]["spec"]["roles"].as_array().into_iter().flatten())
            .map(|role| {
                let name = role["name"].as_str().unwrap_or(&object.name);
                Group {
                    role: Some(name),
                    ..Group::of(
                        name,
                        replicas(spec).zip(replicas(role)).map(|(sets, pods)| sets.saturating_mul(pods)),
                        &role["template"],
                    )
                }
            })
            .collect(),
        "DynamoGraphDeployment" => (spec["services"].as_object().into_iter().flatten())
            .map(|(name, service)| Group {
                name,
                role: service["subComponentType"].as_str().or(service["componentType"].as_str()),
                replicas: replicas(service),
                metadata: &service["extraPodMetadata"],
                containers: vec![&service["extraPodSpec"]["mainContainer"]],
            })
            .collect(),
        _ => Vec::new(),
    }
}

impl<'a> Group<'a> {
    fn of(name: &'a str, replicas: Option<u64>, template: &'a Value) -> Self {
        let metadata = &template["metadata"];
        let role = ["llm-d.ai/role", "role-name", "role"].iter().find_map(|label| metadata["labels"][label].as_str());
        let containers = template["spec"]["containers"].as_array().into_iter().flatten().collect();
        Self { name, role, replicas, metadata, containers }
    }

    fn role(&self, object: &Object, command: &CommandLine) -> Result<Role> {
        let mode = command.value(&["--disaggregation-mode"]);
        let stage = match mode.as_deref().or(self.role) {
            Some("prefill") => Stage::Prefill,
            Some("decode") => Stage::Decode,
            _ if command.has("--is-prefill-worker") => Stage::Prefill,
            _ => Stage::Both,
        };
        let number = |flags: &[&str]| command.value(flags).and_then(|text| text.parse().ok()).filter(|n: &u32| *n > 0);
        let slowdown = [self.metadata, &object.body["metadata"]].iter().find_map(|m| m["annotations"].get(SLOWDOWN));
        let slowdown = slowdown.map_or(Some(1.0), |value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        ensure!(slowdown.is_some_and(|n| (0.01..=100.0).contains(&n)), "{SLOWDOWN} must be a number from 0.01 to 100");
        let Some(replicas) = self.replicas.and_then(|count| count.try_into().ok()) else {
            bail!(
                "{}: the replicas of {} must be a whole number, without quotes",
                object.origin.as_deref().unwrap_or_default(),
                self.name
            );
        };
        Ok(Role {
            tensor_parallel: number(&["--tensor-parallel-size", "-tp", "--tp", "--tp-size"]).unwrap_or(1),
            max_batch: number(&["--max-num-seqs"]),
            prefix_caching: !command.has("--no-enable-prefix-caching"),
            kv_backend: command.kv_backend(),
            simulated_slowdown: slowdown.unwrap_or(1.0),
            ..Role::new(self.name, stage, replicas)
        })
    }
}

/// The words of containers' commands, scripts included, with the variables that they set filled in.
struct CommandLine {
    words: Vec<String>,
    variables: HashMap<String, String>,
}

impl CommandLine {
    fn of(containers: &[&Value]) -> Self {
        let list = |key: &'static str| containers.iter().flat_map(move |c| c[key].as_array().into_iter().flatten());
        let mut variables: HashMap<_, _> = list("env")
            .filter_map(|entry| Some((entry["name"].as_str()?.into(), entry["value"].as_str()?.into())))
            .collect();
        let mut words = Vec::new();
        for argument in list("command").chain(list("args")) {
            let text = argument.as_str().map_or_else(|| argument.to_string(), |text| text.replace("\\\n", " "));
            if text.contains(char::is_whitespace) && !text.starts_with('{') {
                words.extend(shlex::split(&text).unwrap_or_else(|| text.split_whitespace().map(Into::into).collect()));
            } else {
                words.push(text);
            }
        }
        let assignments =
            words.iter().filter_map(|word| word.split_once('=')).filter(|(name, _)| !name.starts_with('-'));
        variables.extend(assignments.map(|(name, value)| (name.into(), value.trim_end_matches(';').into())));
        Self { words, variables }
    }

    fn has(&self, flag: &str) -> bool {
        self.words.iter().any(|word| word == flag)
    }

    fn value(&self, flags: &[&str]) -> Option<String> {
        let text = self.words.iter().enumerate().find_map(|(index, word)| match word.split_once('=') {
            Some((flag, value)) => flags.contains(&flag).then_some(value),
            None => self.words.get(index + 1).filter(|_| flags.contains(&word.as_str())).map(String::as_str),
        });
        self.filled(text?)
    }

    /// `None` where a variable is set somewhere that the manifest does not show.
    fn filled(&self, text: &str) -> Option<String> {
        let mut parts = text.split('$');
        let mut filled = String::from(parts.next()?);
        for part in parts {
            let (name, rest) = match part.strip_prefix(['{', '(']) {
                Some(bracketed) => bracketed.split_once(['}', ')'])?,
                None => part.split_at(part.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(part.len())),
            };
            filled.extend([self.variables.get(name).filter(|value| !value.contains('$'))?, rest]);
        }
        Some(filled)
    }

    fn model(&self) -> Option<String> {
        self.value(&["--served-model-name"])
            .or_else(|| self.value(&["serve", "trtllm-serve"]).filter(|model| !model.starts_with('-')))
            .or_else(|| self.value(&["--model", "--model-path"]))
    }

    /// NIXL is a library over transports, and UCX is its default one, so the connector says which is in use.
    fn kv_backend(&self) -> Option<String> {
        let connector = self
            .value(&["--kv-transfer-config"])
            .and_then(|config| serde_json::from_str::<Value>(&config).ok()?["kv_connector"].as_str().map(String::from));
        connector.or_else(|| self.value(&["--connector", "--disaggregation-transfer-backend"])).or_else(|| {
            // TensorRT-LLM takes its backend from a file of options, which a script writes.
            let transceiver = self.words.iter().flat_map(|word| word.split_whitespace());
            let mut rest = transceiver.skip_while(|word| *word != "cache_transceiver_config:");
            rest.find(|word| *word == "backend:").and(rest.next()).and_then(|backend| self.filled(backend))
        })
    }
}
