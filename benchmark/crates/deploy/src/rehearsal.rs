//! A dry run of a whole case, for `brixbench doctor`. It stores nothing.

use anyhow::Result;
use brixbench_scenario::manifest::Object;
use brixbench_scenario::{Case, ClientKind, Stack};
use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::{Value, json};

use crate::Site;
use crate::client::vllm::VllmPod;
use crate::client::{NativePods, fit};
use crate::cluster::{Cluster, Meta, is_ours, items};

/// More pods than this are not added up.
const MAX_PODS: u64 = 256;

pub enum Rehearsal {
    /// With the reason.
    Impossible(String),
    /// Empty where the case would be admitted.
    Refusals(Vec<String>),
}

impl Cluster {
    pub async fn rehearse(&self, case: &Case, stack: &Stack) -> Result<Rehearsal> {
        let (site, namespace) = (Site::new(self, stack), &stack.namespace);
        let mut refusals = Vec::new();
        let mut note = |what: &str, error: anyhow::Error| refusals.push(format!("{what}: {error:#}"));
        let secrets = site.secrets().await.map_err(|error| note("secrets", error)).unwrap_or_default();
        if self.find_namespace(namespace).await?.is_none_or(|found| is_ours(&found)) {
            let reason = format!("namespace {namespace} is made anew for each case");
            return Ok(if refusals.is_empty() { Rehearsal::Impossible(reason) } else { Rehearsal::Refusals(refusals) });
        }

        let mut pods = Vec::new();
        for object in secrets.iter().chain(&stack.manifest.objects).filter(|object| object.kind != "Namespace") {
            // A provider may still install its kind.
            if self.find_kind(&object.api_version, &object.kind).await?.is_none() {
                continue;
            }
            let what = format!("{} {}", object.kind, object.name);
            if let Err(error) = self.rehearse_apply(object, namespace).await {
                note(&what, error);
            } else if let Some(pod) = pod_of(object, stack)? {
                match self.rehearse_creation(&pod, namespace).await {
                    Ok(()) => pods.extend(std::iter::repeat_n(pod, object.replicas().min(MAX_PODS) as usize)),
                    Err(error) => note(&format!("the pods of {what}"), error),
                }
            }
        }
        let forms = match self.settings.client.unwrap_or(case.workload.kind) {
            ClientKind::Native => NativePods::new(&site, &case.workload, &case.name).forms()?,
            ClientKind::VllmBench => VllmPod::new(&site, &case.workload, &case.name).forms()?,
        };
        match fit::first_admitted(self, namespace, &forms).await {
            Ok(fit) => {
                let client = forms.into_iter().filter(|(form, _)| *form == fit);
                pods.extend(client.flat_map(|(_, pod)| std::iter::repeat_n(pod, case.workload.clients as usize)));
            }
            Err(error) => note("the client's pod", error),
        }
        refusals.extend(self.beyond_quota(&pods, namespace).await?.map(|cause| format!("all pods together: {cause}")));
        Ok(Rehearsal::Refusals(refusals))
    }

    /// One pod with the containers of all has the API server add up what they ask for.
    async fn beyond_quota(&self, pods: &[Object], namespace: &str) -> Result<Option<String>> {
        let Some(mut whole) = pods.last().cloned() else { return Ok(None) };
        let like = whole.body["spec"]["containers"][0].clone();
        let containers = pods.iter().flat_map(|pod| items(&pod.body["spec"]["containers"]));
        let plain = |(index, container): (usize, &Value)| json!({"name": format!("c{index}"), "image": like["image"], "securityContext": like["securityContext"], "resources": container["resources"]});
        whole.body["spec"]["containers"] = containers.enumerate().map(plain).collect();
        let refusal = self.rehearse_creation(&whole, namespace).await.err().map(|error| error.to_string());
        if let Some(cause) = refusal.as_ref().and_then(|text| text.find("exceeded quota").map(|at| &text[at..])) {
            return Ok(Some(cause.into()));
        }
        let lacks_room = |quota: &ResourceQuota| {
            let status = quota.status.as_ref()?;
            let [hard, used] =
                [&status.hard, &status.used].map(|amounts| amounts.as_ref()?.get("pods")?.0.parse::<usize>().ok());
            let free = hard?.saturating_sub(used?);
            (free < pods.len())
                .then(|| format!("they are {}, and quota {} has room for {free}", pods.len(), quota.name()))
        };
        Ok(self.list::<ResourceQuota>(namespace, "").await.unwrap_or_default().iter().find_map(lacks_room))
    }
}

/// A pod as the controller of one of Kubernetes' own workloads would make it.
fn pod_of(object: &Object, stack: &Stack) -> Result<Option<Object>> {
    let template = match object.kind.as_str() {
        "Pod" => &*object.body,
        "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" | "Job" => &object.body["spec"]["template"],
        _ => return Ok(None),
    };
    let mut spec = template["spec"].as_object().cloned().unwrap_or_default();
    let claims = items(&object.body["spec"]["volumeClaimTemplates"]).iter();
    let claimed = claims.map(|claim| json!({"name": claim["metadata"]["name"], "emptyDir": {}}));
    spec.insert("volumes".into(), items(&template["spec"]["volumes"]).iter().cloned().chain(claimed).collect());
    // A dry run creates no account, and a pod without its own is refused.
    if stack.manifest.of_kind("ServiceAccount").any(|account| template["spec"]["serviceAccountName"] == account.name) {
        spec.shift_remove("serviceAccountName");
    }
    let metadata = json!({
        "name": format!("{}-dry-run", object.name),
        "namespace": object.namespace,
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
    });
    Object::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).map(Some)
}
