//! What `fullstack` may install here, worked out and dry-run before anything is removed.

use anyhow::{Context, Result, bail, ensure};
use brixbench_scenario::manifest::Object;
use serde_json::Value;

use super::layout::ENVOY_SYSTEM;
use crate::Site;
use crate::cluster::{CRD, ConfigMap, Crd, Meta, ObjectRef, Service, items};

const BUNDLE_VERSION: &str = "gateway.networking.k8s.io/bundle-version";

/// Whether the cluster's Envoy Gateway serves more than AIBrix.
pub async fn envoy_is_shared(site: &Site) -> Result<bool> {
    let cluster = &site.cluster;
    let other_proxies =
        "gateway.envoyproxy.io/owning-gateway-name,gateway.envoyproxy.io/owning-gateway-namespace!=aibrix-system";
    let classes = cluster.list_kind("gateway.networking.k8s.io/v1", "GatewayClass", "").await?;
    let has_other_class = classes.iter().any(|class| {
        let is_envoys = class.data["spec"]["controllerName"] == "gateway.envoyproxy.io/gatewayclass-controller";
        is_envoys && !class.name().starts_with("aibrix-")
    });
    if !has_other_class && cluster.list::<Service>(ENVOY_SYSTEM, other_proxies).await?.is_empty() {
        return Ok(false);
    }
    let config = cluster.get::<ConfigMap>(&ObjectRef::of::<ConfigMap>(ENVOY_SYSTEM, "envoy-gateway-config")).await?;
    let text = config.and_then(|config| config.data?.remove("envoy-gateway.yaml")).unwrap_or_default();
    let config: Value = serde_yaml::from_str(&text).unwrap_or_default();
    ensure!(
        config["extensionApis"]["enableEnvoyPatchPolicy"] == true,
        "the cluster's Envoy Gateway serves others too, so it is not replaced, and AIBrix needs it in {ENVOY_SYSTEM} \
         with `extensionApis.enableEnvoyPatchPolicy: true`; have its owner turn that on"
    );
    Ok(true)
}

/// Leaves out of `wanted` what others rely on: a shared Envoy Gateway, and CRDs that are not ours to replace.
pub async fn spare_shared(site: &Site, wanted: &mut Vec<Object>, envoy_is_shared: bool) -> Result<()> {
    for object in std::mem::take(wanted) {
        let found =
            if object.kind == CRD { site.cluster.get::<Crd>(&ObjectRef::crd(&object.name)).await? } else { None };
        let goes_with_its_controller =
            object.name.ends_with(".aibrix.ai") || (object.name.ends_with(".envoyproxy.io") && !envoy_is_shared);
        let Some(found) = found.filter(|_| !goes_with_its_controller) else {
            if object.kind == CRD || !envoy_is_shared {
                wanted.push(object);
            }
            continue;
        };
        let theirs = found.annotation(BUNDLE_VERSION).and_then(numbers);
        let ours = object.body["metadata"]["annotations"][BUNDLE_VERSION].as_str().and_then(numbers);
        if !envoy_is_shared && theirs.is_some() && theirs < ours {
            wanted.push(object);
            continue;
        }
        if let Some(version) = found.annotation(BUNDLE_VERSION).filter(|_| theirs != ours) {
            site.fact(format!("aibrix.crd.{}", object.name), version);
        }
        let needed = items(&object.body["spec"]["versions"]).iter().find(|version| version["storage"] == true);
        let is_served =
            |needed: &&Value| found.spec.versions.iter().any(|has| has.served && needed["name"] == has.name);
        if let Some(missing) = needed.filter(|needed| !envoy_is_shared && !is_served(needed)) {
            bail!(
                "the cluster's CRD {} does not serve {}, which this AIBrix's dependencies need, and replacing it \
                 could break its other users",
                object.name,
                missing["name"].as_str().unwrap_or_default()
            );
        }
    }
    Ok(())
}

/// Of a bundle version, such as `[1, 2, 1]`. Only the Gateway API's CRDs state one.
fn numbers(text: &str) -> Option<Vec<u32>> {
    text.trim_start_matches('v').split('-').next()?.split('.').map(|number| number.parse().ok()).collect()
}

/// Has the API server and its admission policies judge every object that they can judge yet.
pub async fn dry_run(site: &Site, objects: &[&Object], namespace: &str) -> Result<()> {
    let (crds, rest): (Vec<&Object>, Vec<&Object>) = objects.iter().partition(|object| object.kind == CRD);
    for crd in &crds {
        site.cluster.rehearse_apply(crd, namespace).await?;
    }
    // These would be judged by a schema that is about to change, or does not exist.
    let awaits_crd = |object: &Object| crds.iter().any(|crd| crd.body["spec"]["names"]["kind"] == *object.kind);
    for object in rest.into_iter().filter(|object| !awaits_crd(object)) {
        site.cluster.rehearse_creation(object, namespace).await.with_context(|| object.cannot_apply())?;
    }
    Ok(())
}
