//! `fullstack: true`: removing the control plane and installing the case's. It stays afterwards, like any other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::finding::Warning;
use brixbench_model::run::Phase;
use brixbench_scenario::Aibrix;
use brixbench_scenario::manifest::{Manifest, Object};
use kube::api::DeleteParams;
use tokio::process::Command;

use super::source::{Fetched, Tree};
use super::{ENVOY_SYSTEM, SYSTEM, gateway, rehearsal};
use crate::Site;
use crate::cluster::objects::ObjectRef;
use crate::cluster::pod_watch::name_of;
use crate::providers::shared::{await_workloads, helm};
use crate::tools::helm::Release;
use crate::tools::is_installed;

const CHART: &str = "dist/chart";
const RELEASE: Release = Release { name: "aibrix", namespace: SYSTEM };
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
    Chart { tree: Tree, values: &'static str },
}

pub fn kustomize() -> Result<Command> {
    let found = [("kustomize", "build"), ("kubectl", "kustomize")].into_iter().find(|(name, _)| is_installed(name));
    let (program, verb) =
        found.context("it needs kustomize or kubectl for the source's overlays, and neither is on PATH")?;
    let mut command = Command::new(program);
    command.arg(verb);
    Ok(command)
}

impl ControlPlane {
    pub async fn read(site: &Site, case: &Aibrix, source: Fetched) -> Result<Self> {
        let Some(tree) = source.tree else {
            let release = source.release.context("there is no source to install")?;
            let core = Core::Released(release.core.objects);
            return Ok(Self { dependencies: objects_in(&release.dependencies)?, core, overlays: Vec::new() });
        };
        let render = async |overlay: &str| {
            let rendered = site.commands.run(kustomize()?.arg(overlay).current_dir(tree.path())).await?;
            anyhow::Ok(Manifest::parse(Path::new(overlay), &rendered)?.objects)
        };
        let mut dependencies =
            render(if case.vke_dev { "config/overlays/vke/dependency" } else { "config/dependency" }).await?;
        // Helm would not update those that exist.
        let crds = std::fs::read_dir(tree.path().join(CHART).join("crds"));
        let crds = crds.with_context(|| format!("the source has no {CHART}/crds"))?;
        dependencies.extend(objects_in(&crds.flatten().map(|file| file.path()).collect::<Vec<_>>())?);
        let mut overlays = Vec::new();
        for part in ["manager", "gpu-optimizer", "gateway-plugin"].into_iter().filter(|_| case.vke_dev) {
            overlays
                .extend(render(&format!("config/overlays/vke-dev/{part}")).await?.into_iter().filter_map(fit_to_chart));
        }
        // The chart's defaults name nightly images, which change from run to run.
        let values = if case.vke_dev { "vke.yaml" } else { "stable.yaml" };
        ensure!(tree.path().join(CHART).join(values).exists(), "the source has no {CHART}/{values}");
        Ok(Self { dependencies, core: Core::Chart { tree, values }, overlays })
    }

    pub async fn reinstall(mut self, site: &Site) -> Result<()> {
        site.cluster.ui.phase(Phase::ControlPlane);
        let envoy_is_shared =
            self.rehearse(site).await.context("nothing was removed, because the install would fail")?;
        remove(site, envoy_is_shared).await?;
        install(site, &self.dependencies).await?;
        match &self.core {
            Core::Released(objects) => install(site, objects).await?,
            Core::Chart { tree, values } => {
                let chart = tree.path().join(CHART);
                let installed = helm(site).install(RELEASE, &chart, &[chart.join(values)], &["--skip-crds"]).await?;
                site.fact("aibrix.chart", installed.chart);
                await_workloads(site, &installed.manifest.objects, SYSTEM).await?;
            }
        }
        install(site, &self.overlays).await?;
        // Only the gateway is built from a source, so the rest is whatever the chart or the release names.
        for deployment in site.cluster.list("apps/v1", "Deployment", SYSTEM, "").await? {
            let images: Vec<_> = gateway::containers(&deployment).iter().filter_map(|c| c["image"].as_str()).collect();
            if name_of(&deployment) != gateway::NAME {
                site.fact(format!("aibrix.image.{}", name_of(&deployment)), images.join(" "));
            }
        }
        site.cluster.ui.phase(Phase::Deploy);
        Ok(())
    }

    /// Drops what must be left alone, and dry-runs the rest. Says whether Envoy Gateway is shared.
    async fn rehearse(&mut self, site: &Site) -> Result<bool> {
        let envoy_is_shared = rehearsal::envoy_is_shared(site).await?;
        self.dependencies =
            rehearsal::spare_shared(site, std::mem::take(&mut self.dependencies), envoy_is_shared).await?;
        let core = match &mut self.core {
            Core::Released(objects) => {
                // A release's core may bring others' CRDs too.
                *objects = rehearsal::spare_shared(site, std::mem::take(objects), false).await?;
                objects.clone()
            }
            Core::Chart { tree, values } => {
                let chart = tree.path().join(CHART);
                helm(site).render(RELEASE, &chart, &[chart.join(values)], &[]).await?.objects
            }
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

/// Past the journal, since the control plane outlives the case.
async fn install(site: &Site, objects: &[Object]) -> Result<()> {
    let mut ordered: Vec<_> = objects.iter().collect();
    ordered.sort_by_key(|object| !matches!(object.kind.as_str(), "Namespace" | "CustomResourceDefinition"));
    for object in ordered {
        site.cluster.apply(object, SYSTEM).await?;
    }
    await_workloads(site, objects, SYSTEM).await.map(drop)
}

/// A Helm release goes with its namespace. CRDs stay, because their deletion would take every user's objects along.
async fn remove(site: &Site, envoy_is_shared: bool) -> Result<()> {
    let cluster = &site.cluster;
    let mut doomed = Vec::new();
    for (api_version, kind) in CLUSTER_KINDS {
        let found = cluster.list(api_version, kind, "", "").await?;
        let names = found.iter().map(name_of).filter(|name| name.starts_with("aibrix-"));
        doomed.extend(names.map(|name| ObjectRef::new(api_version, kind, "", name)));
    }
    doomed.push(ObjectRef::namespace(SYSTEM));
    // Envoy Gateway goes last: it has to let its GatewayClass go.
    let mut rounds = [doomed, Vec::from_iter((!envoy_is_shared).then(|| ObjectRef::namespace(ENVOY_SYSTEM)))];

    for round in &mut rounds {
        for target in std::mem::take(round) {
            round.extend(cluster.get(&target).await?.map(|_| target));
        }
    }
    let names: String = rounds.iter().flatten().map(|target| format!("\n  {target}")).collect();
    if !names.is_empty() {
        cluster.ui.note(&format!("`fullstack: true` now removes:{names}"));
    }
    if envoy_is_shared {
        cluster
            .ui
            .warn(Warning::Deployment(format!("{ENVOY_SYSTEM} serves other Gateways too, so it is used as it is")));
    }
    let [aibrix, envoy] = rounds;
    delete_all(site, &aibrix).await?;
    if !envoy.is_empty() {
        // A namespace that still has Envoy's pod is looked at again only after half its grace period of six minutes.
        let pods = cluster.list("v1", "Pod", ENVOY_SYSTEM, gateway::ENVOY_LABELS).await?;
        let proxies = cluster.list("apps/v1", "Deployment", ENVOY_SYSTEM, gateway::ENVOY_LABELS).await?;
        let proxies = proxies.iter().map(|found| ObjectRef::new("apps/v1", "Deployment", ENVOY_SYSTEM, name_of(found)));
        let pods = pods.iter().map(|found| ObjectRef::new("v1", "Pod", ENVOY_SYSTEM, name_of(found)));
        delete_all(site, &Vec::from_iter(proxies.chain(pods))).await?;
    }
    delete_all(site, &envoy).await
}

async fn delete_all(site: &Site, targets: &[ObjectRef]) -> Result<()> {
    for target in targets {
        site.cluster.delete(target, &DeleteParams::background()).await?;
    }
    for target in targets {
        site.cluster.await_gone(target).await?;
    }
    Ok(())
}
