//! The serving stacks. A provider only builds: the journal of the site's editor undoes what it did.

mod aibrix;
mod dynamo;
mod llmd;
mod plain;
mod pod_monitors;

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use brixbench_model::{HeaderCounts, Invalid, Phase};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{self as scenario, Stack};
use futures::future::LocalBoxFuture;

pub use self::aibrix::{limit_warnings as aibrix_limit_warnings, storm_service_readiness};
use self::pod_monitors::Monitor;
use crate::Site;
use crate::cluster::{MANAGE, Permissions, Route};
use crate::tools::require;

/// Builds the serving path and waits until it is ready. It is started once the case's namespace exists.
type Build<'a> = LocalBoxFuture<'a, Result<Route>>;

pub fn of(stack: &Stack) -> &dyn Provider {
    match &stack.provider {
        scenario::Provider::Plain(service) => service,
        scenario::Provider::Aibrix(case) => case,
        scenario::Provider::Dynamo(case) => case,
        scenario::Provider::Llmd(case) => case,
    }
}

#[async_trait(?Send)]
pub trait Provider {
    /// Checks a case against the settings before any case runs, and adds the rights that it needs beyond the manifest's.
    fn check(&self, _: &Stack, _: &Settings, _: &mut Permissions) -> Result<()> {
        Ok(())
    }

    /// The namespaces of a control plane that cases share. They are locked too, and restored before every case.
    fn shared_namespaces(&self) -> &[&str] {
        &[]
    }

    /// Fetches sources and makes images, before the cluster is touched.
    async fn prepare<'a>(&'a self, site: &'a Site) -> Result<Build<'a>>;

    /// Looks at the cluster after the reset, before anything is created.
    async fn inspect(&self, _: &Site) -> Result<()> {
        Ok(())
    }

    fn monitors(&self, stack: &Stack) -> Vec<Monitor> {
        vec![Monitor::new(stack, "vllm", pod_monitors::engines(stack), "http", "brixbench-vllm")]
    }

    /// Before each load: whether a shared control plane still runs what the case set.
    async fn verify(&self, _: &Site) -> Result<()> {
        Ok(())
    }

    /// After each load: warns of the stack's own limits, and gives the reasons why the figures are not the case's.
    async fn audit(&self, _: &Site, _: Option<&HeaderCounts>, _failures: Option<&Path>) -> Result<Vec<Invalid>> {
        Ok(Vec::new())
    }
}

pub async fn deploy(site: &Site) -> Result<Route> {
    let provider = of(&site.stack);
    let build = provider.prepare(site).await?;
    site.cluster.ui.phase(Phase::Reset);
    let journal = site.editor.reset(provider.shared_namespaces()).await?;
    site.cluster.ui.phase(Phase::Deploy);
    provider.inspect(site).await?;
    site.editor.open(journal).await?;
    let route = build.await?;
    if site.cluster.settings.pod_monitoring {
        pod_monitors::create(site, provider.monitors(&site.stack)).await?;
    }
    Ok(route)
}

/// For a provider that takes a chart from a release in git, and installs it in the case's namespace.
fn check_release(stack: &Stack, permissions: &mut Permissions) -> Result<()> {
    for resource in ["secrets", "deployments.apps", "rolebindings.rbac.authorization.k8s.io"] {
        permissions.need(&stack.namespace, resource, MANAGE);
    }
    permissions.need("", "customresourcedefinitions.apiextensions.k8s.io", &["get"]);
    require("git").and(require("helm"))
}
