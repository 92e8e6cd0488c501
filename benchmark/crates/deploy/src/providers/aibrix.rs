//! `provider: aibrix`: the manifest's engines behind AIBrix's gateway.

mod control_plane;
mod drift;
mod gateway;
mod limits;
mod platform;
mod rehearsal;
mod source;
mod storm_service;
mod strangers;

use std::path::Path;

use anyhow::{Result, ensure};
use brixbench_model::finding::Warning;
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Aibrix, Source};

use self::control_plane::ControlPlane;
pub use self::drift::verify as verify_gateway;
pub use self::limits::warnings as limit_warnings;
use self::source::Image;
pub use self::storm_service::readiness as storm_service_readiness;
pub use self::strangers::refuse as refuse_strangers;
use crate::cluster::permissions::{MANAGE, Permissions, READ};
use crate::cluster::route::Route;
use crate::tools::require;
use crate::{HeaderCounts, Site};

pub const SYSTEM: &str = "aibrix-system";
pub const ENVOY_SYSTEM: &str = "envoy-gateway-system";

pub struct Prepared<'a> {
    case: &'a Aibrix,
    gateway_image: Image,
    /// To be installed, with `fullstack`.
    control_plane: Option<ControlPlane>,
}

pub fn check(case: &Aibrix, settings: &Settings, permissions: &mut Permissions) -> Result<()> {
    let is_release = matches!(case.source, Source::Version(_));
    if let Source::LocalPath(path) = &case.source {
        ensure!(path.exists(), "its localPath {} does not exist", path.display());
    }
    if !is_release || case.vke_dev {
        require("git")?;
        if case.fullstack {
            control_plane::kustomize().and(require("helm"))?;
        }
    }
    if !is_release && settings.gateway_image.is_none() {
        ensure!(
            case.base_image.is_some() && case.output_repository.is_some(),
            "to build its gateway it needs gateway.image.baseImage and gateway.image.outputRepository; \
             or name a built one in BENCHMARK_GATEWAY_IMAGE"
        );
        require(&settings.image_builder)?;
    }

    permissions.need(SYSTEM, "deployments.apps", &["get", "list", "watch", "patch", "update"]);
    permissions.need(SYSTEM, "pods", READ);
    if settings.gateway_endpoint.is_none() {
        for resource in ["pods", "services", "endpointslices.discovery.k8s.io"] {
            permissions.need(ENVOY_SYSTEM, resource, READ);
        }
        permissions.need(ENVOY_SYSTEM, "pods/portforward", &["get", "create"]);
    }
    if !settings.skip_stormservice_preflight {
        permissions.need("", "stormservices.orchestration.aibrix.ai", &["list"]);
    }
    if case.fullstack {
        permissions.need("", "namespaces", MANAGE);
        permissions.need("", "customresourcedefinitions.apiextensions.k8s.io", MANAGE);
        permissions.need("", "clusterroles.rbac.authorization.k8s.io", MANAGE);
        permissions.need("", "clusterrolebindings.rbac.authorization.k8s.io", MANAGE);
    }
    Ok(())
}

pub async fn prepare<'a>(site: &Site, case: &'a Aibrix) -> Result<Prepared<'a>> {
    if !case.fullstack {
        // Before a build of many minutes.
        gateway::require_installed(site).await?;
    }
    let source = source::fetch(site, case).await?;
    let gateway_image = source.gateway_image(site, case).await?;
    let control_plane = if case.fullstack { Some(ControlPlane::read(site, case, source).await?) } else { None };
    Ok(Prepared { case, gateway_image, control_plane })
}

pub async fn deploy(site: &Site, Prepared { case, gateway_image, control_plane }: Prepared<'_>) -> Result<Route> {
    for namespace in [SYSTEM, &site.stack.namespace] {
        site.keep_snapshot("cluster-snapshots", namespace);
    }
    if let Some(control_plane) = control_plane {
        control_plane.reinstall(site).await?;
    }
    site.apply_engine().await?;
    let changed = gateway::change(site, case, &gateway_image).await?;
    let ready = async { tokio::try_join!(storm_service::await_all(site), gateway::await_rollouts(site, &changed)) };
    site.await_engine(async { ready.await.map(drop) }).await?;
    drift::verify(site, case).await?;
    gateway::route(site).await
}

pub async fn audit(site: &Site, headers: Option<&HeaderCounts>, failures: Option<&Path>) -> Result<Vec<String>> {
    for warning in failures.map(limits::warnings).transpose()?.unwrap_or_default() {
        site.cluster.ui.warn(Warning::Deployment(warning));
    }
    strangers::audit(site, headers).await
}
