//! `provider: llmd`: the router that an llm-d release pins, in front of the manifest's model servers.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use brixbench_model::Phase;
use brixbench_scenario::manifest::{Manifest, Object};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Llmd, ServicePort, Stack};
use k8s_openapi::ByteString;
use kube::api::Patch;
use serde_json::json;

use super::pod_monitors::{Monitor, engines, labelled};
use super::{Build, Provider, check_release};
use crate::Site;
use crate::cluster::{CRD, Inheritance, ObjectRef, Permissions, Release, Route, Secret, items};
use crate::tools::download;
use crate::tools::git::Repository;

const RELEASE: &str = "llmd-brixbench";
const PINS: &str = "guides/env.sh";
const PULL_SECRET: &str = "aibrix-registry-secret";
/// The one that the Go brixbench gave `LLMD_REGISTRY_*` to.
const PULL_SECRET_REGISTRY: &str = "aibrix-container-registry-cn-beijing.cr.volces.com";

#[async_trait(?Send)]
impl Provider for Llmd {
    fn check(&self, stack: &Stack, _: &Settings, permissions: &mut Permissions) -> Result<()> {
        registry_login()?;
        check_release(stack, permissions)
    }

    async fn prepare<'a>(&'a self, site: &'a Site) -> Result<Build<'a>> {
        site.cluster.ui.phase(Phase::Source);
        let (mirrors, cache) = (&site.cluster.settings.mirrors, site.cluster.settings.cache_dir().join("llmd"));
        let repository = Repository::cache(&site.commands, &cache.join("git")).await?;
        let commit = repository.fetch_tag(&mirrors.llmd_repository, &self.version).await?;
        let script = repository.read(&commit, PINS).await.unwrap_or_default();
        let pin = |name: &str, of_v0_8: &'static str| {
            let version = pinned(&script, name).or(self.version.starts_with("v0.8.").then_some(of_v0_8));
            version.with_context(|| {
                format!("llm-d {} pins no {name} in {PINS}; this provider needs v0.8.0 or later", self.version)
            })
        };
        let (chart_version, crds_version) = (pin("ROUTER_CHART_VERSION", "v0.9.0")?, pin("GAIE_VERSION", "v1.5.0")?);
        site.set_resolved_commit(Some(commit));

        let (releases, folder) = (&mirrors.llmd_crd_releases, cache.join("crds"));
        let crds = download::manifest(releases, crds_version, "v1-manifests.yaml", &folder).await?;
        let mut chart = PathBuf::from(&mirrors.llmd_chart);
        if !chart.is_absolute() {
            chart = cache.join("charts").join(chart_version);
            site.helm().pull(&mirrors.llmd_chart, chart_version, &chart).await?;
        }
        Ok(Box::pin(build(site, self, chart, Manifest::read(&crds)?, crds_version.into())))
    }

    fn monitors(&self, stack: &Stack) -> Vec<Monitor> {
        let router = labelled("llm-d-router-gateway", &format!("{RELEASE}-epp"));
        vec![
            Monitor::new(stack, "llmd-vllm", engines(stack), "modelserver", "llmd-vllm"),
            Monitor::new(stack, "llmd-epp", router, "metrics", "llmd-epp"),
        ]
    }
}

fn registry_login() -> Result<Option<(String, String)>> {
    let read = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    match (read("LLMD_REGISTRY_USERNAME"), read("LLMD_REGISTRY_PASSWORD")) {
        (Some(username), Some(password)) => Ok(Some((username, password))),
        (None, None) => Ok(None),
        _ => bail!("set both of LLMD_REGISTRY_USERNAME and LLMD_REGISTRY_PASSWORD, or neither"),
    }
}

/// The release in `export NAME=v1.2.3` or `export NAME=${NAME:-v1.2.3}`. The script is read, never run.
fn pinned<'a>(script: &'a str, name: &str) -> Option<&'a str> {
    let value = script.lines().find_map(|line| line.strip_prefix("export ")?.strip_prefix(name)?.strip_prefix('='))?;
    let value = value.split_once(":-").map_or(value, |(_, default)| default).trim_start_matches(['"', '\'']);
    let version = value.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-').next()?;
    // `v0` and `latest` move.
    Some(version).filter(|version| version.starts_with('v') && version.matches('.').count() >= 2)
}

async fn build(site: &Site, case: &Llmd, chart: PathBuf, crds: Manifest, crds_version: String) -> Result<Route> {
    let (cluster, namespace) = (&site.cluster, &site.stack.namespace);
    site.keep_snapshot("llmd-artifacts", namespace);
    install_missing_crds(site, &crds, &crds_version).await?;
    if let Some((username, password)) = registry_login()? {
        site.editor.apply(&[pull_secret(&username, &password)?]).await?;
    }
    if site.inherited.get() == Some(&Inheritance::Engines) {
        // Its pods read their plugins only when they start.
        site.editor.uninstall(&site.helm(), RELEASE).await?;
    }
    // A PodMonitor has no token to show.
    let flags = &["--set=router.monitoring.prometheus.auth.enabled=false"];
    let release = Release { name: RELEASE, namespace, chart: &chart, values: &case.values, flags };
    let installed = site.editor.install(&site.helm(), &release).await?;
    site.fact("llmd.chart", installed.chart);
    let router = installed.manifest;
    site.apply_engine().await?;
    if cluster.exists(&ObjectRef::of::<Secret>(namespace, PULL_SECRET)).await? {
        // The chart has no value for it.
        let patch =
            Patch::Strategic(json!({"spec": {"template": {"spec": {"imagePullSecrets": [{"name": PULL_SECRET}]}}}}));
        for deployment in router.of_kind("Deployment") {
            site.editor.without_undo().patch(&cluster.place(deployment, namespace).await?, &patch).await?;
        }
    }
    let router_ready = async {
        for pods in site.await_workloads(&router.objects, namespace).await? {
            site.include("gateway", pods);
        }
        Ok(())
    };
    site.await_engine(router_ready).await?;

    let with_port = |port: u16| {
        let has_port = |service: &&Object| items(&service.body["spec"]["ports"]).iter().any(|has| has["port"] == port);
        let name = router.of_kind("Service").find(has_port)?.name.clone();
        Some(ServicePort { namespace: namespace.clone(), name, port, has_tls: false })
    };
    let service = with_port(80).or(with_port(8081)).context("the router has no Service with port 80 or 8081")?;
    cluster.route_to(&service).await
}

/// They stay after the case, and one that exists is left alone: other pools may rest on it.
async fn install_missing_crds(site: &Site, manifest: &Manifest, version: &str) -> Result<()> {
    for object in manifest.of_kind(CRD) {
        let found = site.cluster.get_json(&ObjectRef::crd(&object.name)).await?;
        if found.is_none() {
            site.editor.without_undo().apply(std::slice::from_ref(object), "").await?;
        }
        let annotations = &found.as_ref().unwrap_or(&*object.body)["metadata"]["annotations"];
        let installed =
            annotations["inference.networking.k8s.io/bundle-version"].as_str().unwrap_or("of an unknown version");
        if found.is_some() && installed != version {
            let name = &object.name;
            site.cluster.warn(format!("the cluster's CRD {name} is {installed}, and this llm-d pins {version}"));
        }
        site.fact(format!("llmd.crd.{}", object.name), installed);
    }
    Ok(())
}

fn pull_secret(username: &str, password: &str) -> Result<Object> {
    let config = json!({"auths": {PULL_SECRET_REGISTRY: {"username": username, "password": password}}});
    Object::new(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": PULL_SECRET},
        "type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": ByteString(config.to_string().into())},
    }))
}
