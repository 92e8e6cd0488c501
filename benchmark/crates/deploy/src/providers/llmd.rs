//! `provider: llmd`: the router that an llm-d release pins, in front of the manifest's model servers.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use brixbench_model::finding::Warning;
use brixbench_scenario::Llmd;
use brixbench_scenario::manifest::{Manifest, Object};
use k8s_openapi::ByteString;
use kube::api::Patch;
use serde_json::json;

use super::shared::{await_workloads, crd, helm, install, port_of};
use crate::Site;
use crate::cluster::objects::{ObjectRef, Run};
use crate::cluster::route::Route;
use crate::tools::download;
use crate::tools::git::Repository;

pub const RELEASE: &str = "llmd-brixbench";
const PINS: &str = "guides/env.sh";
const PULL_SECRET: &str = "aibrix-registry-secret";
/// The one that the Go brixbench gave `LLMD_REGISTRY_*` to.
const PULL_SECRET_REGISTRY: &str = "aibrix-container-registry-cn-beijing.cr.volces.com";

pub struct Prepared<'a> {
    case: &'a Llmd,
    chart: PathBuf,
    crds: Manifest,
    crds_version: String,
}

pub fn registry_login() -> Result<Option<(String, String)>> {
    let read = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    match (read("LLMD_REGISTRY_USERNAME"), read("LLMD_REGISTRY_PASSWORD")) {
        (Some(username), Some(password)) => Ok(Some((username, password))),
        (None, None) => Ok(None),
        _ => bail!("set both of LLMD_REGISTRY_USERNAME and LLMD_REGISTRY_PASSWORD, or neither"),
    }
}

pub async fn prepare<'a>(site: &Site, case: &'a Llmd) -> Result<Prepared<'a>> {
    let (mirrors, cache) = (&site.cluster.settings.mirrors, site.cluster.settings.cache_dir().join("llmd"));
    let repository = Repository::cache(&site.commands, &cache.join("git")).await?;
    let commit = repository.fetch_tag(&mirrors.llmd_repository, &case.version).await?;
    let script = repository.read(&commit, PINS).await.unwrap_or_default();
    let pin = |name: &str, of_v0_8: &'static str| {
        let version = pinned(&script, name).or(case.version.starts_with("v0.8.").then_some(of_v0_8));
        version.with_context(|| {
            format!("llm-d {} pins no {name} in {PINS}; this provider needs v0.8.0 or later", case.version)
        })
    };
    let (chart_version, crds_version) = (pin("ROUTER_CHART_VERSION", "v0.9.0")?, pin("GAIE_VERSION", "v1.5.0")?);
    site.set_resolved_commit(commit);

    let crds =
        download::manifest(&mirrors.llmd_crd_releases, crds_version, "v1-manifests.yaml", &cache.join("crds")).await?;
    let mut chart = PathBuf::from(&mirrors.llmd_chart);
    if !chart.is_absolute() {
        chart = cache.join("charts").join(chart_version);
        helm(site).pull(&mirrors.llmd_chart, chart_version, &chart).await?;
    }
    Ok(Prepared { case, chart, crds: Manifest::read(&crds)?, crds_version: crds_version.into() })
}

/// The release in `export NAME=v1.2.3` or `export NAME=${NAME:-v1.2.3}`. The script is read, never run.
fn pinned<'a>(script: &'a str, name: &str) -> Option<&'a str> {
    let value = script.lines().find_map(|line| line.strip_prefix("export ")?.strip_prefix(name)?.strip_prefix('='))?;
    let value = value.split_once(":-").map_or(value, |(_, default)| default).trim_start_matches(['"', '\'']);
    let version = value.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-').next()?;
    // `v0` and `latest` move.
    Some(version).filter(|version| version.starts_with('v') && version.matches('.').count() >= 2)
}

pub async fn deploy(site: &Site, prepared: Prepared<'_>) -> Result<Route> {
    let (cluster, namespace) = (&site.cluster, &site.stack.namespace);
    site.keep_snapshot("llmd-artifacts", namespace);
    install_missing_crds(site, &prepared.crds, &prepared.crds_version).await?;
    if let Some((username, password)) = registry_login()? {
        site.apply(&[pull_secret(&username, &password)?], namespace).await?;
    }
    let router = install_router(site, &prepared.chart, prepared.case).await?;
    site.apply_engine().await?;
    if cluster.get(&ObjectRef::new("v1", "Secret", namespace, PULL_SECRET)).await?.is_some() {
        // The chart has no value for it.
        let patch =
            Patch::Strategic(json!({"spec": {"template": {"spec": {"imagePullSecrets": [{"name": PULL_SECRET}]}}}}));
        for deployment in router.of_kind("Deployment") {
            cluster.patch(&cluster.place(deployment, namespace).await?, &patch, Run::Real).await?;
        }
    }
    let router_ready = async {
        for pods in await_workloads(site, &router.objects, namespace).await? {
            site.include("gateway", pods);
        }
        Ok(())
    };
    site.await_engine(router_ready).await?;

    let with_port = |name| {
        router
            .of_kind("Service")
            .find_map(|found| port_of(&found.body, &[name]).filter(|port| port.port.to_string() == name))
    };
    let mut service =
        ["80", "8081"].into_iter().find_map(with_port).context("the router has no Service with port 80 or 8081")?;
    service.namespace.clone_from(namespace);
    cluster.route_to(&service).await
}

async fn install_router(site: &Site, chart: &Path, case: &Llmd) -> Result<Manifest> {
    // A PodMonitor has no token to show.
    let open_metrics = "--set=router.monitoring.prometheus.auth.enabled=false";
    let installed = install(site, RELEASE, chart, &case.values, &[open_metrics]).await?;
    site.fact("llmd.chart", installed.chart);
    Ok(installed.manifest)
}

/// They stay after the case, and one that exists is left alone: other pools may rest on it.
async fn install_missing_crds(site: &Site, manifest: &Manifest, version: &str) -> Result<()> {
    for object in manifest.of_kind("CustomResourceDefinition") {
        let found = site.cluster.get(&crd(&object.name)).await?;
        if found.is_none() {
            site.cluster.apply(object, "").await?;
        }
        let annotations = &found.as_ref().unwrap_or(&object.body)["metadata"]["annotations"];
        let installed =
            annotations["inference.networking.k8s.io/bundle-version"].as_str().unwrap_or("of an unknown version");
        if found.is_some() && installed != version {
            site.cluster.ui.warn(Warning::Deployment(format!(
                "the cluster's CRD {} is {installed}, and this llm-d pins {version}",
                object.name
            )));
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
