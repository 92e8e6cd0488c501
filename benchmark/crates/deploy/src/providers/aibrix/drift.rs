//! Whether the gateway still runs what the case set.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use brixbench_scenario::Aibrix;
use brixbench_store::redact;

use super::layout::{GATEWAY_CONTAINER, containers, gateway, pods_of};
use crate::Site;
use crate::cluster::{Container, Meta, pod};

/// The image and the variables that decide how it routes, by the names under which they are recorded.
type Routing = BTreeMap<String, String>;

fn routing_of(containers: &[Container], case: &Aibrix) -> Routing {
    let Some(container) = containers.iter().find(|container| container.name == GATEWAY_CONTAINER) else {
        return BTreeMap::new();
    };
    let variables = container.env.iter().flatten().filter_map(|entry| {
        let (name, value) = (&entry.name, entry.value.as_ref()?);
        let matters = name == "ROUTING_ALGORITHM" || name.starts_with("AIBRIX_") || case.gateway_env.contains_key(name);
        matters.then(|| (format!("env.{name}"), value.into()))
    });
    variables.chain([("image".into(), container.image.clone().unwrap_or_default())]).collect()
}

/// An admission webhook may point a pod at a mirror, or add the digest.
fn with_bare_image(routing: &Routing) -> Routing {
    let mut routing = routing.clone();
    if let Some(image) = routing.get_mut("image") {
        *image = image.rsplit('/').next().and_then(|name| name.split('@').next()).unwrap_or_default().into();
    }
    routing
}

/// Checks what runs against what the case set, since the control plane's owner may have had the last word.
pub async fn verify(site: &Site, case: &Aibrix) -> Result<()> {
    let set = site.gateway.get().context("the gateway has not been set up")?;
    let wanted = routing_of(containers(set), case);
    let mut pods = site.cluster.pods(&[pods_of(set)]).await?;
    // An evicted pod stays listed, and routes nothing.
    pods.retain(|pod| pod::phase(pod) != "Failed");
    for pod in &pods {
        let running = routing_of(pod::containers(pod), case);
        require_equal(&with_bare_image(&wanted), &with_bare_image(&running), &format!("pod {}", pod.name()))?;
        for (name, value) in &running {
            site.fact(format!("gateway.{name}"), shown(name, Some(value)));
        }
    }
    site.fact("gateway.replicas", pods.len().to_string());
    let now = site.cluster.get(&gateway()).await?.unwrap_or_default();
    require_equal(&wanted, &routing_of(containers(&now), case), "its Deployment")
}

fn require_equal(wanted: &Routing, found: &Routing, place: &str) -> Result<()> {
    let Some(name) = wanted.keys().chain(found.keys()).find(|name| wanted.get(*name) != found.get(*name)) else {
        return Ok(());
    };
    bail!(
        "the gateway does not run what this case set: {name} is {} in {place}, and should be {}. Something such as \
         Argo CD or Flux has put it back; pause that for {}",
        shown(name, found.get(name)),
        shown(name, wanted.get(name)),
        gateway()
    )
}

fn shown(name: &str, value: Option<&String>) -> String {
    value.map_or("unset".into(), |value| redact::named(name, value))
}
