//! Changing the shared gateway for one case, and finding the way in through Envoy.

use anyhow::{Context, Result, bail};
use brixbench_model::finding::Warning;
use brixbench_scenario::{Aibrix, Change, ServicePort};
use futures::future::try_join_all;
use kube::api::Patch;
use serde_json::{Value, json};

use super::platform::ARCHITECTURE_LABEL;
use super::source::Image;
use super::{ENVOY_SYSTEM, SYSTEM};
use crate::Site;
use crate::cluster::objects::ObjectRef;
use crate::cluster::pod_watch::{Crashes, Pods, is_leaving};
use crate::cluster::readiness::{Check, condition};
use crate::cluster::route::Route;
use crate::providers::shared::{await_rollout, items, notice_limit, port_of};

pub const NAME: &str = "aibrix-gateway-plugins";
pub const CONTAINER: &str = "gateway-plugin";
pub const ENVOY_LABELS: &str =
    "gateway.envoyproxy.io/owning-gateway-name=aibrix-eg,gateway.envoyproxy.io/owning-gateway-namespace=aibrix-system";

pub fn deployment() -> ObjectRef {
    ObjectRef::new("apps/v1", "Deployment", SYSTEM, NAME)
}

pub fn containers(deployment: &Value) -> &[Value] {
    items(&deployment["spec"]["template"]["spec"]["containers"])
}

pub async fn require_installed(site: &Site) -> Result<()> {
    if site.cluster.get(&deployment()).await?.is_none() {
        bail!(
            "the cluster has no AIBrix control plane ({} does not exist), and `fullstack: false` reuses one; \
             install AIBrix, or write `fullstack: true` to have it installed",
            deployment()
        );
    }
    Ok(())
}

/// Sets the image and `gateway.env`, and then applies `gateway.resources` in order. Gives what was changed.
pub async fn change(site: &Site, case: &Aibrix, image: &Image) -> Result<Vec<ObjectRef>> {
    let found = site.cluster.get(&deployment()).await?.with_context(|| format!("{} does not exist", deployment()))?;
    let containers = containers(&found);
    if !containers.iter().any(|container| container["name"] == CONTAINER) {
        bail!("{} has no container {CONTAINER}", deployment());
    }
    let containers: Vec<_> = containers.iter().map(|container| container_patch(container, case, &image.name)).collect();
    let mut pod = json!({"containers": containers});
    if let Some(platform) = image.platform.as_ref().filter(|platform| platform.is_one_of_several) {
        pod["nodeSelector"] = json!({ARCHITECTURE_LABEL: platform.architecture});
    }
    let mut wanted =
        site.change(&deployment(), &Patch::Strategic(json!({"spec": {"template": {"spec": pod}}}))).await?;

    let mut changed = Vec::new();
    for file in &case.gateway_resources {
        for change in &file.changes {
            changed.extend(match change {
                Change::Apply(object) => site.apply(std::slice::from_ref(object), &site.stack.namespace).await?,
                Change::Patch(patch) => {
                    vec![site.patch(patch, SYSTEM).await.with_context(|| file.path.display().to_string())?]
                }
            });
        }
    }
    if changed.contains(&deployment()) {
        wanted = site.cluster.get(&deployment()).await?.unwrap_or_default();
    }
    site.keep_yaml("resource-yaml/gateway-deployment.yaml", deployment());
    site.include("gateway", pods_of(&wanted));
    site.gateway.get_or_init(|| wanted);
    Ok(changed)
}

fn container_patch(container: &Value, case: &Aibrix, image: &str) -> Value {
    let has = |name: &str| items(&container["env"]).iter().any(|entry| entry["name"] == name);
    let entry = |(name, value): (&String, &Option<String>)| match value {
        Some(value) => Some(json!({"name": name, "value": value, "valueFrom": null})),
        None => has(name).then(|| json!({"name": name, "$patch": "delete"})),
    };
    let mut patch =
        json!({"name": container["name"], "env": case.gateway_env.iter().filter_map(entry).collect::<Vec<_>>()});
    if container["name"] == CONTAINER {
        patch["image"] = image.into();
    }
    patch
}

pub fn pods_of(deployment: &Value) -> Pods {
    Pods::matching(SYSTEM, &deployment["spec"]["selector"]["matchLabels"])
}

pub async fn await_rollouts(site: &Site, changed: &[ObjectRef]) -> Result<()> {
    let gateway = deployment();
    let others = changed.iter().filter(|target| target.kind == "Deployment" && **target != gateway);
    let (pods, _) =
        tokio::try_join!(await_rollout(site, &gateway), try_join_all(others.map(|other| await_rollout(site, other))))?;
    // Envoy keeps its connections to a pod that is terminating, and that pod routes the old way.
    await_pods(site, &pods, "an old pod is still terminating", |pods| !pods.iter().any(is_leaving)).await
}

pub async fn route(site: &Site) -> Result<Route> {
    let found = async { site.cluster.route_to(&find_envoy(site).await?).await };
    match (found.await, &site.cluster.settings.gateway_endpoint) {
        (Err(error), Some(url)) => {
            site.cluster.ui.warn(Warning::Deployment(format!("using BENCHMARK_GATEWAY_ENDPOINT, after: {error:#}")));
            Ok(Route { url: url.clone(), tunnel: None })
        }
        (found, _) => found.context("cannot find the gateway's address; BENCHMARK_GATEWAY_ENDPOINT can name it"),
    }
}

async fn find_envoy(site: &Site) -> Result<ServicePort> {
    let cluster = &site.cluster;
    // With the chart's `envoyAsSideCar`, Envoy runs in the gateway's own pods.
    if let Ok(Some(own)) = cluster.get(&ObjectRef::new("v1", "Service", SYSTEM, NAME)).await
        && items(&own["spec"]["ports"]).iter().any(|port| port["name"] == "envoy-http")
        && let Some(port) = port_of(&own, &["envoy-http"])
    {
        return Ok(port);
    }
    let like = ObjectRef::new("v1", "Service", ENVOY_SYSTEM, "of Gateway aibrix-eg");
    let only = |found: &[Value]| match found {
        [] => Ok(Check::Waiting("Envoy Gateway has made none".into())),
        [only] => Ok(Check::Ready(only.clone())),
        _ => bail!("there are {} of them", found.len()),
    };
    let service = cluster.wait_for_all(&like, ENVOY_LABELS, notice_limit(site), only).await?;
    let pods = Pods::matching(ENVOY_SYSTEM, &service["spec"]["selector"]);
    await_pods(site, &pods, "none is ready", |pods| pods.iter().any(|pod| condition(pod, "Ready").is_some())).await?;
    site.include("envoy", pods);
    // Envoy Gateway names a port after its listener's protocol and number.
    let mut names = items(&service["spec"]["ports"]).iter().filter_map(|port| port["name"].as_str());
    let http = names.find(|name| name.starts_with("http-")).unwrap_or("80");
    port_of(&service, &[http]).with_context(|| format!("{like} has no HTTP port"))
}

async fn await_pods(site: &Site, pods: &Pods, otherwise: &str, done: impl Fn(&[Value]) -> bool) -> Result<()> {
    let (cluster, like) = (&site.cluster, ObjectRef::new("v1", "Pod", &pods.namespace, &pods.labels));
    let check = |found: &[Value]| Ok(if done(found) { Check::Ready(()) } else { Check::Waiting(otherwise.into()) });
    let wait = cluster.wait_for_all(&like, &pods.labels, cluster.settings.ready_timeout, check);
    cluster.watching(std::slice::from_ref(pods), Crashes::Fail, wait).await
}
