//! The groups of identical pods in a manifest, as a drill finds, restarts and scales them.

use anyhow::Result;
use brixbench_model::{Shutdown, Stage};
use serde_json::Value;

use super::command_line::CommandLine;
use super::topology::{Group, groups};
use super::{Manifest, Object, dynamo_graph, items};

#[derive(Clone, Debug)]
pub struct PodGroup {
    /// The position of its object in the manifest.
    pub object: usize,
    pub name: String,
    /// What the stack calls its role, and its stage.
    pub roles: Vec<String>,
    pub is_engine: bool,
    pub replicas: u32,
    /// The label selector that tells its pods from the other pods of its object.
    pub labels: Option<String>,
    pub fields: Fields,
    /// A new pod starts before an old one stops.
    pub surges: bool,
    pub shutdown: Shutdown,
    /// Pods are replaced when this changes.
    pub template: Value,
}

/// JSON pointers into a workload. One is missing where the kind has no such field.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub replicas: Option<String>,
    pub pod_metadata: Option<String>,
}

impl Manifest {
    pub fn pod_groups(&self) -> Result<Vec<PodGroup>> {
        let mut all = Vec::new();
        for (position, object) in self.objects.iter().enumerate() {
            for (index, group) in groups(object).iter().enumerate() {
                all.push(PodGroup::of(position, object, index, group)?);
            }
        }
        // As in the topology, everything is an engine where nothing names a model.
        if !all.iter().any(|group| group.is_engine) {
            all.iter_mut().for_each(|group| group.is_engine = true);
        }
        Ok(all)
    }
}

impl PodGroup {
    fn of(position: usize, object: &Object, index: usize, group: &Group) -> Result<Self> {
        let command = group.command();
        let (role, fields) = (group.role(object, &command)?, Fields::of(object, index));
        let stage = match role.stage {
            Stage::Prefill => Some("prefill"),
            Stage::Decode => Some("decode"),
            Stage::Both => None,
        };
        let labels = group_label(object).map(|label| format!("{label}={}", role.name));
        let place = fields.pod_metadata.as_deref().and_then(|pointer| Some(pointer.rsplit_once('/')?.0));
        let mut template = object.body.pointer(place.unwrap_or("/spec")).cloned().unwrap_or_default();
        template.as_object_mut().map(|keys| keys.remove("replicas"));
        let strategy = &object.body["spec"]["strategy"];
        let surge = &strategy["rollingUpdate"]["maxSurge"];
        Ok(Self {
            object: position,
            roles: group.role.into_iter().chain(stage).map(Into::into).collect(),
            is_engine: group.model(&command).is_some() && !group.is_frontend(),
            replicas: role.replicas,
            name: role.name,
            labels,
            fields,
            surges: object.kind == "Deployment" && strategy["type"] != "Recreate" && surge != 0 && surge != "0%",
            shutdown: shutdown(group, &command, &template),
            template,
        })
    }
}

impl Fields {
    /// Gives those of the object's group that a pod with these labels belongs to.
    pub fn of_pod<'a>(object: &Object, label: impl Fn(&str) -> Option<&'a str>) -> Self {
        let name = group_label(object).and_then(label);
        let index = groups(object).iter().position(|group| name.is_none_or(|name| name == group.name));
        index.map(|index| Self::of(object, index)).unwrap_or_default()
    }

    /// Gives those of the object's group at `index`.
    fn of(object: &Object, index: usize) -> Self {
        let spec = &object.body["spec"];
        let under = |root: &str, metadata: &str| Self {
            replicas: Some(format!("{root}/replicas")),
            pod_metadata: Some(format!("{root}/{metadata}")),
        };
        match object.kind.as_str() {
            "Deployment" | "StatefulSet" => under("/spec", "template/metadata"),
            "DaemonSet" => Self { replicas: None, ..under("/spec", "template/metadata") },
            "LeaderWorkerSet" => under("/spec", "leaderWorkerTemplate/workerTemplate/metadata"),
            "StormService" => {
                let role = under(&format!("/spec/template/spec/roles/{index}"), "template/metadata");
                let roles = items(&spec["template"]["spec"]["roles"]).as_slice();
                let is_one = |spec: &Value| spec["replicas"].as_u64().unwrap_or(1) == 1;
                match roles {
                    _ if is_one(spec) => role,
                    [only] if is_one(only) => Self { replicas: Some("/spec/replicas".into()), ..role },
                    // Several sets of roles can only be scaled as whole sets.
                    _ => Self { replicas: None, ..role },
                }
            }
            dynamo_graph::KIND => match spec["services"].as_object().and_then(|services| services.keys().nth(index)) {
                Some(name) => under(&format!("/spec/services/{name}"), "extraPodMetadata"),
                None => under(&format!("/spec/components/{index}"), "podTemplate/metadata"),
            },
            _ => Self::default(),
        }
    }
}

/// In a kind with several groups, this label of a pod names its group.
fn group_label(object: &Object) -> Option<&'static str> {
    match object.kind.as_str() {
        "StormService" => Some("role-name"),
        dynamo_graph::KIND => Some("nvidia.com/dynamo-component"),
        _ => None,
    }
}

fn shutdown(group: &Group, command: &CommandLine, template: &Value) -> Shutdown {
    let sleep_s = |container: &&Value| {
        let hook = &container["lifecycle"]["preStop"];
        let line = items(&hook["exec"]["command"]).filter_map(Value::as_str).collect::<Vec<_>>().join(" ");
        let mut words = line.split([' ', ';']).skip_while(|word| word.rsplit('/').next() != Some("sleep"));
        hook["sleep"]["seconds"].as_f64().or_else(|| words.nth(1)?.parse().ok())
    };
    let usual = Shutdown::default();
    Shutdown {
        pre_stop_s: group.containers.iter().find_map(sleep_s).unwrap_or(usual.pre_stop_s),
        timeout_s: command.value(&["--shutdown-timeout"]).and_then(|text| text.parse().ok()).unwrap_or(usual.timeout_s),
        grace_period_s: template["spec"]["terminationGracePeriodSeconds"].as_f64().unwrap_or(usual.grace_period_s),
    }
}
