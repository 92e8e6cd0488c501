//! `provider: aibrix`: the manifest's engines behind AIBrix's gateway.

mod control_plane;
mod drift;
mod gateway;
mod layout;
mod limits;
mod platform;
mod rehearsal;
mod source;
mod storm_service;
mod strangers;

use std::path::Path;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use brixbench_model::{HeaderCounts, Invalid, Phase};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Aibrix, Source, Stack};

use self::control_plane::ControlPlane;
use self::layout::{ENVOY_SYSTEM, SYSTEM};
pub use self::limits::warnings as limit_warnings;
use self::source::Image;
pub use self::storm_service::readiness as storm_service_readiness;
use super::pod_monitors::{Monitor, labelled};
use super::{Build, Provider};
use crate::Site;
use crate::cluster::{MANAGE, Permissions, READ, Route};
use crate::tools::require;

#[async_trait(?Send)]
impl Provider for Aibrix {
    fn check(&self, _: &Stack, settings: &Settings, permissions: &mut Permissions) -> Result<()> {
        let is_release = matches!(self.source, Source::Version(_));
        if let Source::LocalPath(path) = &self.source {
            ensure!(path.exists(), "its localPath {} does not exist", path.display());
        }
        if !is_release || self.vke_dev {
            require("git")?;
            if self.fullstack {
                brixbench_scenario::kustomize().and(require("helm"))?;
            }
        }
        if !is_release && settings.gateway_image.is_none() {
            ensure!(
                self.base_image.is_some() && self.output_repository.is_some(),
                "to build its gateway it needs gateway.image.baseImage and gateway.image.outputRepository; \
                 or name a built one in BENCHMARK_GATEWAY_IMAGE"
            );
            require(&settings.image_builder)?;
        }

        permissions.need(SYSTEM, "deployments.apps", &["get", "list", "watch", "patch", "update"]);
        permissions.need(SYSTEM, "pods", READ);
        if settings.gateway_endpoint.is_none() {
            permissions.need_to_reach(ENVOY_SYSTEM);
        }
        if !settings.skip_stormservice_preflight {
            permissions.need("", "stormservices.orchestration.aibrix.ai", &["list"]);
        }
        if self.fullstack {
            permissions.need("", "namespaces", MANAGE);
            permissions.need("", "customresourcedefinitions.apiextensions.k8s.io", MANAGE);
            permissions.need("", "clusterroles.rbac.authorization.k8s.io", MANAGE);
            permissions.need("", "clusterrolebindings.rbac.authorization.k8s.io", MANAGE);
        }
        Ok(())
    }

    /// A branch or a checkout may have changed, and only a reinstall would bring that in.
    fn is_pinned(&self) -> bool {
        !self.fullstack || matches!(self.source, Source::Version(_))
    }

    fn shared_namespaces(&self) -> &[&str] {
        &[SYSTEM, ENVOY_SYSTEM]
    }

    async fn prepare<'a>(&'a self, site: &'a Site) -> Result<Build<'a>> {
        site.cluster.ui.phase(Phase::Source);
        if !self.fullstack {
            // Before a build of many minutes.
            gateway::require_installed(site).await?;
        }
        let source = source::fetch(site, self).await?;
        let image = source.gateway_image(site, self).await?;
        let control_plane = if self.fullstack { Some(ControlPlane::read(site, self, source).await?) } else { None };
        Ok(Box::pin(build(site, self, image, control_plane)))
    }

    async fn inspect(&self, site: &Site) -> Result<()> {
        strangers::refuse(site).await
    }

    fn monitors(&self, stack: &Stack) -> Vec<Monitor> {
        vec![Monitor::new(stack, "aibrix-vllm", labelled("model.aibrix.ai/engine", "vllm"), "http", "brixbench-vllm")]
    }

    async fn verify(&self, site: &Site) -> Result<()> {
        drift::verify(site, self).await
    }

    async fn audit(
        &self,
        site: &Site,
        headers: Option<&HeaderCounts>,
        failures: Option<&Path>,
    ) -> Result<Vec<Invalid>> {
        for warning in failures.map(limits::warnings).transpose()?.unwrap_or_default() {
            site.cluster.warn(warning);
        }
        strangers::audit(site, headers).await
    }
}

async fn build(site: &Site, case: &Aibrix, gateway_image: Image, control_plane: Option<ControlPlane>) -> Result<Route> {
    for namespace in [SYSTEM, &site.stack.namespace] {
        site.keep_snapshot("cluster-snapshots", namespace);
    }
    if let Some(control_plane) = control_plane.filter(|_| !site.inherits_engines()) {
        control_plane.reinstall(site).await?;
    }
    site.apply_engine().await?;
    let changed = gateway::change(site, case, &gateway_image).await?;
    let ready = async { tokio::try_join!(storm_service::await_all(site), gateway::await_rollouts(site, &changed)) };
    site.await_engine(async { ready.await.map(drop) }).await?;
    drift::verify(site, case).await?;
    gateway::route(site).await
}
