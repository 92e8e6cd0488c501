//! Changing the shared gateway for one case, and finding the way in through Envoy.

use anyhow::{Context, Result, bail, ensure};
use brixbench_scenario::{Aibrix, Change, ServicePort};
use futures::future::try_join_all;
use kube::api::Patch;
use serde_json::{Value, json};

use super::layout::{ENVOY_LABELS, ENVOY_SYSTEM, GATEWAY, GATEWAY_CONTAINER, SYSTEM, containers, gateway, pods_of};
use super::platform::ARCHITECTURE_LABEL;
use super::source::Image;
use crate::Site;
use crate::cluster::{
    Check, Container, Meta, ObjectRef, Pod, Pods, PortTest, Route, Service, decode, pod, port_of, ports,
};

pub async fn require_installed(site: &Site) -> Result<()> {
    ensure!(
        site.cluster.exists(&gateway()).await?,
        "the cluster has no AIBrix control plane ({} does not exist), and `fullstack: false` reuses one; \
         install AIBrix, or write `fullstack: true` to have it installed",
        gateway()
    );
    Ok(())
}

/// Sets the image and `gateway.env`, and then applies `gateway.resources` in order. Gives what was changed.
pub async fn change(site: &Site, case: &Aibrix, image: &Image) -> Result<Vec<ObjectRef>> {
    let found = site.cluster.get_existing(&gateway()).await?;
    let containers = containers(&found);
    let has_plugin = containers.iter().any(|container| container.name == GATEWAY_CONTAINER);
    ensure!(has_plugin, "{} has no container {GATEWAY_CONTAINER}", gateway());
    let containers: Vec<_> = containers.iter().map(|container| container_patch(container, case, &image.name)).collect();
    let mut pod = json!({"containers": containers});
    if let Some(platform) = image.platform.as_ref().filter(|platform| platform.is_one_of_several) {
        pod["nodeSelector"] = json!({ARCHITECTURE_LABEL: platform.architecture});
    }
    let patch = Patch::Strategic(json!({"spec": {"template": {"spec": pod}}}));
    let mut wanted = decode(&site.editor.patch(&gateway(), &patch).await?)?;

    let mut changed = Vec::new();
    for file in &case.gateway_resources {
        for change in &file.changes {
            changed.extend(match change {
                Change::Apply(object) => site.editor.apply(std::slice::from_ref(object)).await?,
                Change::Patch(patch) => {
                    vec![site.editor.patch_from(patch, SYSTEM).await.with_context(|| file.path.display().to_string())?]
                }
            });
        }
    }
    if changed.contains(&gateway()) {
        wanted = site.cluster.get(&gateway()).await?.unwrap_or_default();
    }
    site.keep_yaml("resource-yaml/gateway-deployment.yaml", gateway());
    site.include("gateway", pods_of(&wanted));
    site.gateway.get_or_init(|| wanted);
    Ok(changed)
}

fn container_patch(container: &Container, case: &Aibrix, image: &str) -> Value {
    let has = |name: &str| container.env.iter().flatten().any(|entry| entry.name == name);
    let entry = |(name, value): (&String, &Option<String>)| match value {
        Some(value) => Some(json!({"name": name, "value": value, "valueFrom": null})),
        None => has(name).then(|| json!({"name": name, "$patch": "delete"})),
    };
    let env: Vec<_> = case.gateway_env.iter().filter_map(entry).collect();
    let mut patch = json!({"name": container.name, "env": env});
    if container.name == GATEWAY_CONTAINER {
        patch["image"] = image.into();
    }
    patch
}

pub async fn await_rollouts(site: &Site, changed: &[ObjectRef]) -> Result<()> {
    let gateway = gateway();
    let others = changed.iter().filter(|target| target.kind == "Deployment" && **target != gateway);
    let others = try_join_all(others.map(|other| site.cluster.await_rollout(other)));
    let (pods, _) = tokio::try_join!(site.cluster.await_rollout(&gateway), others)?;
    // Envoy keeps its connections to a pod that is terminating, and that pod routes the old way.
    let all_new =
        |pods: Vec<Pod>| Check::ready_if(!pods.iter().any(Pod::is_terminating), "an old pod is still terminating");
    site.cluster.await_pods(&pods, &pods.labels, all_new).await
}

pub async fn route(site: &Site) -> Result<Route> {
    let found = async { site.cluster.route_to(&find_envoy(site).await?).await };
    match (found.await, &site.cluster.settings.gateway_endpoint) {
        (Err(error), Some(url)) => {
            site.cluster.warn(format!("using BENCHMARK_GATEWAY_ENDPOINT, after: {error:#}"));
            Ok(Route { url: url.clone(), tunnel: None })
        }
        (found, _) => found.context("cannot find the gateway's address; BENCHMARK_GATEWAY_ENDPOINT can name it"),
    }
}

async fn find_envoy(site: &Site) -> Result<ServicePort> {
    let cluster = &site.cluster;
    // With the chart's `envoyAsSideCar`, Envoy runs in the gateway's own pods.
    let is_sidecar: PortTest = |port| port.name.as_deref() == Some("envoy-http");
    if let Ok(Some(own)) = cluster.get(&ObjectRef::of::<Service>(SYSTEM, GATEWAY)).await
        && ports(&own).iter().any(is_sidecar)
        && let Some(port) = port_of(&own, &[is_sidecar])
    {
        return Ok(port);
    }
    let like = ObjectRef::of::<Service>(ENVOY_SYSTEM, "of Gateway aibrix-eg");
    let only = |found: &[Service]| match found {
        [] => Ok(Check::Waiting("Envoy Gateway has made none".into())),
        [only] => Ok(Check::Ready(only.clone())),
        _ => bail!("there are {} of them", found.len()),
    };
    let service = cluster.wait_for_all(&like, ENVOY_LABELS, site.notice_limit(), only).await?;
    let pods = Pods::matching(ENVOY_SYSTEM, service.spec.as_ref().and_then(|spec| spec.selector.as_ref()));
    let any_ready = |pods: Vec<Pod>| Check::ready_if(pods.iter().any(pod::is_ready), "none is ready");
    cluster.await_pods(&pods, &pods.labels, any_ready).await?;
    site.include("envoy", pods);
    // Envoy Gateway names a port after its listener's protocol and number.
    let is_http: PortTest = |port| port.name.as_ref().is_some_and(|name| name.starts_with("http-"));
    port_of(&service, &[is_http, |port| port.port == 80]).with_context(|| format!("{like} has no HTTP port"))
}
