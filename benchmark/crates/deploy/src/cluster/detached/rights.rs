//! What a detached run's service account may do: what its cases need, in the namespaces where they need it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use brixbench_scenario::Case;
use brixbench_scenario::manifest::Object;
use serde_json::{Value, json};

use crate::cluster::{Cluster, MANAGE, Permissions, READ, items};

const RBAC: &str = "rbac.authorization.k8s.io";
/// A run does without these where its user lacks them, so they are granted only where the user has them.
const HELPFUL_IN_A_CASE: [(&str, &[&str]); 7] = [
    ("jobs.batch", MANAGE),
    ("pods/exec", &["get", "create"]),
    ("events", &["list"]),
    ("replicasets.apps", &["get", "list"]),
    ("deployments.apps", READ),
    ("resourceclaims.resource.k8s.io", &["get"]),
    ("podmonitors.monitoring.coreos.com", MANAGE),
];

/// Also gives the namespaces that have to be created for the rights to stand in. The run itself can then neither create
/// nor delete a namespace, which would take rights to all of them.
pub async fn of(cluster: &Cluster, cases: &[&Case]) -> Result<(Permissions, BTreeSet<String>)> {
    let (mut granted, _) = cluster.needs(cases).await?;
    cluster.require(granted.clone()).await?;
    granted.0.remove(&(String::new(), "namespaces".into()));
    let stacks = cases.iter().filter_map(|case| case.serving.stack());
    for namespace in stacks.map(|stack| stack.namespace.as_str()).collect::<BTreeSet<_>>() {
        for (resource, verbs) in HELPFUL_IN_A_CASE {
            if cluster.may_all(namespace, resource, verbs).await? {
                granted.need(namespace, resource, verbs);
            }
        }
    }
    // Taking back a change to someone else's object replaces that object.
    for ((namespace, resource), verbs) in &mut granted.0 {
        if verbs.contains("patch") && cluster.may(namespace, resource, "update").await? {
            verbs.insert("update");
        }
    }
    // A node's labels name its GPUs.
    if cluster.may("", "nodes", "get").await? && cluster.may("", &format!("clusterroles.{RBAC}"), "create").await? {
        granted.need("", "nodes", &["get"]);
    }
    let mut missing = BTreeSet::new();
    for namespace in
        granted.0.keys().map(|(namespace, _)| namespace).filter(|it| !it.is_empty()).collect::<BTreeSet<_>>()
    {
        missing.extend(cluster.find_namespace(namespace).await?.is_none().then(|| namespace.clone()));
    }
    Ok((granted, missing))
}

/// Gives the service account `name` in the namespace `home`, with a role and its binding for each namespace.
pub fn objects(granted: &Permissions, home: &str, name: &str) -> Result<Vec<Object>> {
    let mut rules = BTreeMap::<&str, Vec<Value>>::new();
    for ((namespace, resource), verbs) in &granted.0 {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        rules
            .entry(namespace)
            .or_default()
            .push(json!({"apiGroups": [group], "resources": [resource], "verbs": verbs}));
    }
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})];
    for (namespace, rules) in rules {
        let kind = if namespace.is_empty() { "ClusterRole" } else { "Role" };
        let (version, metadata) = (format!("{RBAC}/v1"), json!({"name": name, "namespace": namespace}));
        objects.push(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}));
        objects.push(json!({
            "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": home}],
        }));
    }
    objects.into_iter().map(Object::new).collect()
}

/// Fails before anything is created, where the user may not manage one of the objects.
pub async fn require_to_create(cluster: &Cluster, objects: impl Iterator<Item = &Object>) -> Result<()> {
    let mut needed = Permissions::default();
    for object in objects {
        let resource = cluster.kind(&object.api_version, &object.kind).await?.resource;
        let place = cluster.place(object, &cluster.state_namespace).await?;
        needed.need(&place.namespace, format!("{}.{}", resource.plural, resource.group).trim_end_matches('.'), MANAGE);
    }
    needed.need(&cluster.state_namespace, "pods", MANAGE);
    needed.need(&cluster.state_namespace, "pods/exec", &["get", "create"]);
    cluster.require(needed).await
}

/// Lists the rules of a role, to stand after its name.
pub fn describe(object: &Object) -> String {
    let words = |list: &Value| items(list).iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ");
    items(&object.body["rules"])
        .iter()
        .map(|rule| format!("\n    {}: {}", words(&rule["resources"]), words(&rule["verbs"])))
        .collect()
}
