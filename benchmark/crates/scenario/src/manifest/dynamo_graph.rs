//! A DynamoGraphDeployment, in either of its two layouts.

use serde_json::Value;

use super::{Object, items};

pub const KIND: &str = "DynamoGraphDeployment";

/// Identical pods of a graph: a `component` in `v1beta1`, and a `service` in `v1alpha1`.
pub struct Component<'a> {
    pub name: &'a str,
    /// Such as `frontend`, `worker`, `prefill` or `decode`.
    pub role: Option<&'a str>,
    /// Holds `replicas`.
    pub spec: &'a Value,
    pub(super) metadata: &'a Value,
    pub(super) containers: Vec<&'a Value>,
    /// The graph's variables, and then the component's.
    pub(super) env: Vec<&'a Value>,
}

impl Component<'_> {
    pub fn is_frontend(&self) -> bool {
        self.role.map_or(self.name == "Frontend", |role| role == "frontend")
    }
}

pub fn components(graph: &Object) -> Vec<Component<'_>> {
    let graph = &graph.body["spec"];
    let listed = items(&graph["components"]).map(|spec| Component {
        name: spec["name"].as_str().unwrap_or_default(),
        role: spec["type"].as_str(),
        spec,
        metadata: &spec["podTemplate"]["metadata"],
        containers: items(&spec["podTemplate"]["spec"]["containers"]).collect(),
        env: items(&graph["env"]).collect(),
    });
    let mapped = graph["services"].as_object().into_iter().flatten().map(|(name, spec)| Component {
        name,
        role: spec["subComponentType"].as_str().or(spec["componentType"].as_str()),
        spec,
        metadata: &spec["extraPodMetadata"],
        containers: vec![&spec["extraPodSpec"]["mainContainer"]],
        env: items(&graph["envs"]).chain(items(&spec["envs"])).collect(),
    });
    listed.chain(mapped).collect()
}
