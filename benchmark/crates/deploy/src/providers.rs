//! The serving stacks. A provider only builds: the journal of the site's editor undoes what it did.

mod aibrix;
mod dynamo;
mod llmd;
mod plain;
mod pod_monitors;
mod service;

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use brixbench_model::{HeaderCounts, Invalid, Phase};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{self as scenario, Stack};
use futures::future::LocalBoxFuture;
use sha2::{Digest, Sha256};

pub use self::aibrix::{limit_warnings as aibrix_limit_warnings, storm_service_readiness};
use self::pod_monitors::Monitor;
use crate::Site;
use crate::cluster::{Identity, Inheritance, MANAGE, Permissions, Route};
use crate::tools::require;

/// Builds the serving path and waits until it is ready. It is started once the case's namespace exists.
type Build<'a> = LocalBoxFuture<'a, Result<Route>>;

pub fn of(stack: &Stack) -> &dyn Provider {
    match &stack.provider {
        scenario::Provider::Plain(service) => service,
        scenario::Provider::Service(running) => running,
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

    /// Whether the scenario's words alone say what is installed, so that a later run can tell that nothing has changed.
    fn is_pinned(&self) -> bool {
        true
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

    /// After each load: warns of the stack's own limits, and gives the reasons why the metrics are not the case's.
    async fn audit(&self, _: &Site, _: Option<&HeaderCounts>, _failures: Option<&Path>) -> Result<Vec<Invalid>> {
        Ok(Vec::new())
    }
}

/// Gives the namespaces of the control plane that a stack shares with other cases.
pub fn shared_namespaces(stack: &Stack) -> &[&str] {
    of(stack).shared_namespaces()
}

pub async fn deploy(site: &Site) -> Result<Route> {
    let provider = of(&site.stack);
    let build = provider.prepare(site).await?;
    site.cluster.ui.phase(Phase::Reset);
    let settings = &site.cluster.settings;
    let identity = if settings.keep && provider.is_pinned() { Some(identity(site).await?) } else { None };
    if let (None, Some(wanted)) = (site.inherited.get(), &identity) {
        let _ = site.inherited.set(site.editor.left_of(wanted).await?);
    }
    let inherited = *site.inherited.get_or_init(|| Inheritance::Nothing);
    if site.inherits_engines() {
        site.cluster.ui.note("the engines are unchanged, and stay as they are");
    }
    let journal = site.editor.reset(provider.shared_namespaces(), inherited).await?;
    site.cluster.ui.phase(Phase::Deploy);
    provider.inspect(site).await?;
    site.editor.open(journal).await?;
    let route = build.await?;
    let monitors = provider.monitors(&site.stack);
    if settings.pod_monitoring && !monitors.is_empty() {
        pod_monitors::create(site, monitors).await?;
    }
    // With reset off, the namespace may hold more than this case.
    if let Some(identity) = identity.filter(|_| settings.reset || site.inherits_engines()) {
        site.editor.declare(identity).await?;
    }
    Ok(route)
}

/// A pod reads a Secret when it starts, so a new value needs new engines.
async fn identity(site: &Site) -> Result<Identity> {
    let mut engines = Sha256::new_with_prefix(site.stack.engines_key());
    site.secrets().await?.iter().for_each(|secret| engines.update(secret.body.to_string()));
    Ok(Identity { engines: hex::encode(engines.finalize()), gateway: site.stack.gateway_key() })
}

/// For a provider that takes a chart from a release in git, and installs it in the case's namespace.
fn check_release(stack: &Stack, permissions: &mut Permissions) -> Result<()> {
    for resource in ["secrets", "deployments.apps", "rolebindings.rbac.authorization.k8s.io"] {
        permissions.need(&stack.namespace, resource, MANAGE);
    }
    permissions.need("", "customresourcedefinitions.apiextensions.k8s.io", &["get"]);
    require("git").and(require("helm"))
}
