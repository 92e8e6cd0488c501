//! Other people's workloads. A namespace does not isolate them: the gateway pools the pods of the whole cluster by
//! model name, and the controller deletes a model's HTTPRoute with any Deployment of that name.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use brixbench_model::{HeaderCounts, Invalid};
use brixbench_scenario::Aibrix;
use brixbench_scenario::manifest::Object;
use k8s_openapi::Resource;
use serde_json::Value;

use crate::Site;
use crate::cluster::{Deployment, Header, Meta, Pod};

const ACCEPT: &str = "BENCHMARK_SKIP_STORMSERVICE_PREFLIGHT=true";

pub async fn refuse(site: &Site) -> Result<()> {
    let settings = &site.cluster.settings;
    if settings.skip_stormservice_preflight {
        return Ok(());
    }
    // The controller finds a StormService's pods by its selector alone.
    let all = site.cluster.list_kind("orchestration.aibrix.ai/v1alpha1", "StormService", "").await?;
    let is_fresh = settings.reset && !site.inherits_engines();
    let others = all.iter().filter(|found| is_fresh || found.namespace() != site.stack.namespace);
    let names: Vec<_> = others.map(Meta::full_name).collect();
    ensure!(
        names.is_empty(),
        "the cluster already has StormServices ({}). They share the gateway with this case, and deleting its own can \
         take their pods too. Remove them, or set {ACCEPT}",
        names.join(", ")
    );
    let mut namesakes = namesakes::<Deployment>(site, |found| is_in_manifest(site, found)).await?;
    namesakes.extend(other_pods(site, &own_pods(site).await?).await?);
    ensure!(
        namesakes.is_empty(),
        "others serve this case's model name: {}. The gateway would send them part of the load, and the case's \
         teardown can delete their HTTPRoute. Give the case another `{}`, or set {ACCEPT}",
        namesakes.join(", "),
        Aibrix::MODEL_LABEL,
    );
    Ok(())
}

/// Why the load that has just ended may not have been served by the case's engines alone.
pub async fn audit(site: &Site, headers: Option<&HeaderCounts>) -> Result<Vec<Invalid>> {
    let ours = own_pods(site).await?;
    // Older gateways name a pod by its address.
    let is_ours = |target: &str| {
        let address = target.rsplit_once(':').map_or(target, |(address, _)| address.trim_matches(['[', ']']));
        let has_address =
            |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.pod_ip.as_deref() == Some(address));
        ours.iter().any(|pod| pod.name() == target || has_address(pod))
    };
    let served = ["target-pod", "prefill-target-pod"].into_iter().filter_map(|name| headers?.get(name)).flatten();
    let strangers = served.filter(|(target, _)| !is_ours(target));
    let reason = |(pod, count)| format!("{count} responses came from pod {pod}, which is not this case's");
    let mut reasons: Vec<_> = strangers.map(reason).collect();
    let pooled = if reasons.is_empty() { other_pods(site, &ours).await? } else { Vec::new() };
    if !pooled.is_empty() {
        let reason = format!("the gateway also routes this model to {}", pooled.join(", "));
        if site.cluster.settings.skip_stormservice_preflight { site.cluster.warn(reason) } else { reasons.push(reason) }
    }
    Ok(reasons.into_iter().map(Invalid::ServedByOthers).collect())
}

async fn other_pods(site: &Site, ours: &[Pod]) -> Result<Vec<String>> {
    namesakes::<Pod>(site, |found| ours.iter().any(|pod| pod.uid() == found.uid())).await
}

/// With those that an autoscaler has removed during the load.
async fn own_pods(site: &Site) -> Result<Vec<Pod>> {
    let present = site.cluster.pods(&site.engine_pods()).await?;
    Ok([present, site.lives.lock().pods()].concat())
}

/// The objects of a kind, in any namespace, that carry one of the case's model names.
async fn namesakes<K: Resource>(site: &Site, is_ours: impl Fn(&Header) -> bool) -> Result<Vec<String>> {
    let models: BTreeSet<_> = site.stack.manifest.objects.iter().flat_map(|object| models_in(&object.body)).collect();
    let is_namesake = |found: &Header| {
        let model = found.label(Aibrix::MODEL_LABEL).or(found.annotation(Aibrix::MODEL_LABEL));
        model.is_some_and(|model| models.contains(model)) && !found.is_terminating() && !is_ours(found)
    };
    let kind = K::KIND;
    let Some(found) = site.cluster.search::<K>(is_namesake).await? else {
        site.cluster.ui.note(&format!("this user may not list every {kind}, so others of this model may go unseen"));
        return Ok(Vec::new());
    };
    Ok(found.iter().map(|found| format!("{kind} {}", found.full_name())).collect())
}

fn is_in_manifest(site: &Site, found: &Header) -> bool {
    let home = |object: &Object| object.namespace.clone().unwrap_or_else(|| site.stack.namespace.clone());
    site.stack.manifest.of_kind("Deployment").any(|own| own.name == found.name() && home(own) == found.namespace())
}

fn models_in(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(keys) => {
            let own = keys.get(Aibrix::MODEL_LABEL).and_then(Value::as_str);
            own.into_iter().chain(keys.values().flat_map(models_in)).collect()
        }
        Value::Array(items) => items.iter().flat_map(models_in).collect(),
        _ => Vec::new(),
    }
}
