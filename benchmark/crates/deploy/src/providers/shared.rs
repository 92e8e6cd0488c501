//! Steps that several providers take.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use brixbench_scenario::manifest::Object;
use brixbench_scenario::{ServicePort, Stack};
use futures::future::try_join_all;
use serde_json::Value;

use crate::Site;
use crate::cluster::journal::Undo;
use crate::cluster::objects::ObjectRef;
use crate::cluster::permissions::{MANAGE, Permissions};
use crate::cluster::pod_watch::{Crashes, Pods, name_of, namespace_of};
use crate::tools::helm::{Helm, Installed, Release};
use crate::tools::require;

/// How long a controller that runs may take to notice an object.
const NOTICE: Duration = Duration::from_secs(120);

pub fn notice_limit(site: &Site) -> Duration {
    NOTICE.min(site.cluster.settings.ready_timeout)
}

pub fn helm(site: &Site) -> Helm<'_> {
    Helm { cluster: &site.cluster, commands: &site.commands }
}

/// For a provider that takes a chart from a release in git, and installs it in the case's namespace.
pub fn check_release(stack: &Stack, permissions: &mut Permissions) -> Result<()> {
    for resource in ["secrets", "deployments.apps", "rolebindings.rbac.authorization.k8s.io"] {
        permissions.need(&stack.namespace, resource, MANAGE);
    }
    permissions.need("", "customresourcedefinitions.apiextensions.k8s.io", &["get"]);
    require("git").and(require("helm"))
}

/// Installs a release that lasts as long as the case. Helm returns before its pods are ready.
pub async fn install(site: &Site, name: &str, chart: &Path, values: &[PathBuf], flags: &[&str]) -> Result<Installed> {
    let namespace = &site.stack.namespace;
    site.on_teardown([Undo::Release { namespace: namespace.clone(), name: name.into() }]).await?;
    let helm = helm(site);
    // Helm does wait for its hooks' pods.
    let (hooks, install) =
        (Pods::labelled(namespace, "job-name"), helm.install(Release { name, namespace }, chart, values, flags));
    site.cluster.watching(&[hooks], Crashes::Fail, install).await
}

/// Waits for the Deployments and StatefulSets among `objects`, unless one of their pods is doomed. Gives their pods.
pub async fn await_workloads(site: &Site, objects: &[Object], namespace: &str) -> Result<Vec<Pods>> {
    let workloads = objects.iter().filter(|object| matches!(object.kind.as_str(), "Deployment" | "StatefulSet"));
    try_join_all(workloads.map(async |object| await_rollout(site, &site.cluster.place(object, namespace).await?).await))
        .await
}

pub async fn await_rollout(site: &Site, workload: &ObjectRef) -> Result<Pods> {
    let found = site.cluster.get(workload).await?.with_context(|| format!("{workload} does not exist"))?;
    let pods = Pods::matching(&workload.namespace, &found["spec"]["selector"]["matchLabels"]);
    site.cluster.watching(std::slice::from_ref(&pods), Crashes::Fail, site.cluster.await_ready(workload)).await?;
    Ok(pods)
}

/// The first of `preferred` (names or numbers) that a Service has, or else its only port.
pub fn port_of(service: &Value, preferred: &[&str]) -> Option<ServicePort> {
    let ports = service["spec"]["ports"].as_array()?;
    let called =
        |name: &&str| ports.iter().find(|port| port["name"] == *name || port["port"].as_u64() == name.parse().ok());
    let port = preferred.iter().find_map(called).or(ports.first().filter(|_| ports.len() == 1))?;
    let port = port["port"].as_u64()?.try_into().ok()?;
    Some(ServicePort { namespace: namespace_of(service).into(), name: name_of(service).into(), port })
}

pub fn crd(name: &str) -> ObjectRef {
    ObjectRef::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", name)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn replicas(spec: &Value) -> u64 {
    spec["replicas"].as_u64().unwrap_or(1)
}
