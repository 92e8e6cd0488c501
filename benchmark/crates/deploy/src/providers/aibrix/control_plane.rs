//! `fullstack: true`: removing the control plane and installing the case's. It stays afterwards, like any other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::Phase;
use brixbench_scenario::Aibrix;
use brixbench_scenario::manifest::{Manifest, Object};
use tokio::process::Command;

use super::layout::{ENVOY_LABELS, ENVOY_SYSTEM, GATEWAY, SYSTEM, containers};
use super::rehearsal;
use super::source::{Fetched, Tree};
use crate::Site;
use crate::cluster::{Deployment, Meta, ObjectRef, Pod, Release};

const CHART: &str = "dist/chart";
/// The kinds of which an install leaves objects outside its namespaces, with names that begin `aibrix-`.
const CLUSTER_KINDS: [(&str, &str); 5] = [
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
    ("gateway.networking.k8s.io/v1", "GatewayClass"),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole"),
];

/// Everything is read and rendered before anything is removed.
pub struct ControlPlane {
    dependencies: Vec<Object>,
    core: Core,
    overlays: Vec<Object>,
}

enum Core {
    Released(Vec<Object>),
    Chart(Chart),
}

struct Chart {
    path: PathBuf,
    values: [PathBuf; 1],
    /// Keeps both on disk.
    _tree: Tree,
}

impl Chart {
    fn release<'a>(&'a self, flags: &'a [&'a str]) -> Release<'a> {
        Release { name: "aibrix", namespace: SYSTEM, chart: &self.path, values: &self.values, flags }
    }
}

impl ControlPlane {
    pub async fn read(site: &Site, case: &Aibrix, source: Fetched) -> Result<Self> {
        let tree = match source {
            Fetched::Tree(tree) | Fetched::ReleaseAndTree(_, tree) => tree,
            Fetched::Release(release) => {
                let core = Core::Released(release.core.objects);
                return Ok(Self { dependencies: objects_in(&release.dependencies)?, core, overlays: Vec::new() });
            }
        };
        let render = async |overlay: &str| {
            let mut kustomize = Command::from(brixbench_scenario::kustomize()?);
            let rendered = site.commands.run(kustomize.arg(overlay).current_dir(tree.folder.path())).await?;
            anyhow::Ok(Manifest::parse(Path::new(overlay), &rendered)?.objects)
        };
        let mut dependencies =
            render(if case.vke_dev { "config/overlays/vke/dependency" } else { "config/dependency" }).await?;
        // Helm would not update those that exist.
        let crds = std::fs::read_dir(tree.folder.path().join(CHART).join("crds"));
        let crds = crds.with_context(|| format!("the source has no {CHART}/crds"))?;
        dependencies.extend(objects_in(&crds.flatten().map(|file| file.path()).collect::<Vec<_>>())?);
        let mut overlays = Vec::new();
        for part in ["manager", "gpu-optimizer", "gateway-plugin"].into_iter().filter(|_| case.vke_dev) {
            let objects = render(&format!("config/overlays/vke-dev/{part}")).await?;
            overlays.extend(objects.into_iter().filter_map(fit_to_chart));
        }
        // The chart's defaults name nightly images, which change from run to run.
        let values = if case.vke_dev { "vke.yaml" } else { "stable.yaml" };
        let path = tree.folder.path().join(CHART);
        ensure!(path.join(values).exists(), "the source has no {CHART}/{values}");
        let chart = Chart { values: [path.join(values)], path, _tree: tree };
        Ok(Self { dependencies, core: Core::Chart(chart), overlays })
    }

    pub async fn reinstall(mut self, site: &Site) -> Result<()> {
        site.cluster.ui.phase(Phase::ControlPlane);
        let envoy_is_shared =
            self.rehearse(site).await.context("nothing was removed, because the install would fail")?;
        remove(site, envoy_is_shared).await?;
        install(site, &self.dependencies).await?;
        match &self.core {
            Core::Released(objects) => install(site, objects).await?,
            Core::Chart(chart) => {
                let release = chart.release(&["--skip-crds"]);
                let installed = site.editor.without_undo().install(&site.helm(), &release).await?;
                site.fact("aibrix.chart", installed.chart);
                site.await_workloads(&installed.manifest.objects, SYSTEM).await?;
            }
        }
        install(site, &self.overlays).await?;
        // Only the gateway is built from a source, so the rest is whatever the chart or the release names.
        for deployment in site.cluster.list::<Deployment>(SYSTEM, "").await? {
            let images: Vec<_> = containers(&deployment).iter().filter_map(|c| c.image.as_deref()).collect();
            if deployment.name() != GATEWAY {
                site.fact(format!("aibrix.image.{}", deployment.name()), images.join(" "));
            }
        }
        site.cluster.ui.phase(Phase::Deploy);
        Ok(())
    }

    /// Drops what must be left alone, and dry-runs the rest. Says whether Envoy Gateway is shared.
    async fn rehearse(&mut self, site: &Site) -> Result<bool> {
        let envoy_is_shared = rehearsal::envoy_is_shared(site).await?;
        rehearsal::spare_shared(site, &mut self.dependencies, envoy_is_shared).await?;
        let core = match &mut self.core {
            Core::Released(objects) => {
                // A release's core may bring others' CRDs too.
                rehearsal::spare_shared(site, objects, false).await?;
                objects.clone()
            }
            Core::Chart(chart) => site.helm().render(&chart.release(&[])).await?.objects,
        };
        rehearsal::dry_run(site, &Vec::from_iter(self.dependencies.iter().chain(&core)), SYSTEM).await?;
        Ok(envoy_is_shared)
    }
}

/// The dev overlays are written for an install by kustomize. The chart has its own Services and rights, and its own
/// selectors, which cannot be changed, so only the rest of their Deployments is taken.
fn fit_to_chart(mut object: Object) -> Option<Object> {
    for (parent, key) in [("/spec", "selector"), ("/spec/template/spec", "serviceAccountName")] {
        object.body.pointer_mut(parent)?.as_object_mut()?.shift_remove(key);
    }
    Some(object).filter(|object| object.kind == "Deployment")
}

fn objects_in(files: &[PathBuf]) -> Result<Vec<Object>> {
    let manifests = files.iter().map(|path| Manifest::read(path)).collect::<Result<Vec<_>>>()?;
    Ok(manifests.into_iter().flat_map(|manifest| manifest.objects).collect())
}

async fn install(site: &Site, objects: &[Object]) -> Result<()> {
    site.editor.without_undo().apply(objects, SYSTEM).await?;
    site.await_workloads(objects, SYSTEM).await.map(drop)
}

/// A Helm release goes with its namespace. CRDs stay, because their deletion would take every user's objects along.
async fn remove(site: &Site, envoy_is_shared: bool) -> Result<()> {
    let (cluster, editor) = (&site.cluster, site.editor.without_undo());
    let mut aibrix = Vec::new();
    for (api_version, kind) in CLUSTER_KINDS {
        let found = cluster.list_kind(api_version, kind, "").await?;
        let names = found.iter().map(Meta::name).filter(|name| name.starts_with("aibrix-"));
        aibrix.extend(names.map(|name| ObjectRef::new(api_version, kind, "", name)));
    }
    let [system, envoy_system] = [SYSTEM, ENVOY_SYSTEM].map(ObjectRef::namespace);
    if cluster.exists(&system).await? {
        aibrix.push(system);
    }
    let envoy = (!envoy_is_shared && cluster.exists(&envoy_system).await?).then_some(envoy_system);
    let names: String = aibrix.iter().chain(&envoy).map(|target| format!("\n  {target}")).collect();
    if !names.is_empty() {
        cluster.ui.note(&format!("`fullstack: true` now removes:{names}"));
    }
    if envoy_is_shared {
        cluster.warn(format!("{ENVOY_SYSTEM} serves other Gateways too, so it is used as it is"));
    }
    editor.remove(&aibrix).await?;
    // Envoy Gateway goes last: it has to let its GatewayClass go.
    let Some(envoy) = envoy else { return Ok(()) };
    // A namespace that still has Envoy's pod is looked at again only after half its grace period of six minutes.
    let pods = cluster.list::<Pod>(ENVOY_SYSTEM, ENVOY_LABELS).await?;
    let proxies = cluster.list::<Deployment>(ENVOY_SYSTEM, ENVOY_LABELS).await?;
    let proxies = proxies.iter().map(|found| ObjectRef::of::<Deployment>(ENVOY_SYSTEM, found.name()));
    let pods = pods.iter().map(|found| ObjectRef::of::<Pod>(ENVOY_SYSTEM, found.name()));
    editor.remove(&Vec::from_iter(proxies.chain(pods))).await?;
    editor.remove(&[envoy]).await
}
