//! Steps that several providers take.

use std::time::Duration;

use anyhow::Result;
use brixbench_scenario::manifest::Object;
use brixbench_scenario::{ServicePort, Stack};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Service, ServicePort as Port};
use serde_json::Value;

use crate::Site;
use crate::cluster::{MANAGE, Meta, Permissions, Pods};
use crate::tools::require;

/// How long a controller that runs may take to notice an object.
const NOTICE: Duration = Duration::from_secs(120);

pub fn notice_limit(site: &Site) -> Duration {
    NOTICE.min(site.cluster.settings.ready_timeout)
}

/// For a provider that takes a chart from a release in git, and installs it in the case's namespace.
pub fn check_release(stack: &Stack, permissions: &mut Permissions) -> Result<()> {
    for resource in ["secrets", "deployments.apps", "rolebindings.rbac.authorization.k8s.io"] {
        permissions.need(&stack.namespace, resource, MANAGE);
    }
    permissions.need("", "customresourcedefinitions.apiextensions.k8s.io", &["get"]);
    require("git").and(require("helm"))
}

/// Waits for the Deployments and StatefulSets among `objects`, unless one of their pods fails. Gives their pods.
pub async fn await_workloads(site: &Site, objects: &[Object], namespace: &str) -> Result<Vec<Pods>> {
    let workloads = objects.iter().filter(|object| matches!(object.kind.as_str(), "Deployment" | "StatefulSet"));
    let cluster = &site.cluster;
    try_join_all(workloads.map(async |object| cluster.await_rollout(&cluster.place(object, namespace).await?).await))
        .await
}

pub fn ports(service: &Service) -> &[Port] {
    service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
}

pub type PortTest = fn(&Port) -> bool;

/// A Service's port that passes the earliest of the tests, or else its only port.
pub fn port_of(service: &Service, tests: &[PortTest]) -> Option<ServicePort> {
    let ports = ports(service);
    let preferred = tests.iter().find_map(|test| ports.iter().find(|port| test(port)));
    let port = preferred.or(ports.first().filter(|_| ports.len() == 1))?.port.try_into().ok()?;
    Some(ServicePort { namespace: service.namespace().into(), name: service.name().into(), port })
}

/// Of a custom resource.
pub fn replicas(spec: &Value) -> u64 {
    spec["replicas"].as_u64().unwrap_or(1)
}
