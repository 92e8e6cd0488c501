//! Fitting a client's pod to what its namespace admits.

use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::Retryable;
use brixbench_scenario::ClientPod;
use brixbench_scenario::manifest::Object;
use serde_json::{Value, json};

use super::common::SCRATCH;
use crate::cluster::{Cluster, ObjectRef};
use crate::retry;

/// The customary id of `nobody`.
const USER: u32 = 65534;

/// Ordered so that the greatest asks least of a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    /// It meets Pod Security `restricted`.
    pub is_restricted: bool,
    /// It states its CPU and memory, as a quota demands. Without a quota, a limit would only throttle it.
    pub is_sized: bool,
    /// The namespace has a range of user ids, which begins with this one.
    pub user: Option<u32>,
}

/// A container's request and limit.
pub struct Size {
    pub cpu: [&'static str; 2],
    pub memory: [&'static str; 2],
}

impl Fit {
    /// Each form of a pod, in the order in which they are tried.
    pub fn forms(restricted: &[bool], pod: impl Fn(Self) -> Result<Object>) -> Result<Vec<(Self, Object)>> {
        let fits = restricted
            .iter()
            .flat_map(|&is_restricted| [false, true].map(|is_sized| Self { is_restricted, is_sized, user: None }));
        fits.map(|fit| Ok((fit, pod(fit)?))).collect()
    }

    pub fn container(self, mut container: Value, size: &Size) -> Value {
        if self.is_restricted {
            container["securityContext"] =
                json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
            // The image has no entry for this user, and caches need a home. The workload's own come later, and win.
            let mut env = vec![json!({"name": "HOME", "value": SCRATCH}), json!({"name": "USER", "value": "nobody"})];
            let own = container["env"].as_array().cloned().unwrap_or_default();
            env.retain(|entry| own.iter().all(|other| other["name"] != entry["name"]));
            container["env"] = [env, own].concat().into();
        }
        for (name, [request, limit]) in [("cpu", size.cpu), ("memory", size.memory)] {
            let stated = container["resources"]["requests"][name].clone();
            if self.is_sized && container["resources"]["limits"][name].is_null() && has_shape(&container["resources"]) {
                let (request, limit) =
                    if stated.is_null() { (request.into(), limit.into()) } else { (stated.clone(), stated) };
                container["resources"]["requests"][name] = request;
                container["resources"]["limits"][name] = limit;
            }
        }
        container
    }

    /// What every client's pod has, then the client's `own` keys, then the workload's, such as its tolerations.
    pub fn pod_spec(self, pod: &ClientPod, own: Value) -> Value {
        let mut spec = json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 2, "automountServiceAccountToken": false});
        if self.is_restricted {
            spec["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": self.user.unwrap_or(USER), "seccompProfile": {"type": "RuntimeDefault"}});
        }
        for (key, value) in own.as_object().into_iter().flatten().chain(&pod.spec) {
            spec[key] = value.clone();
        }
        spec
    }
}

/// Anything else is for the API server to refuse.
fn has_shape(resources: &Value) -> bool {
    [resources, &resources["requests"], &resources["limits"]].iter().all(|part| part.is_object() || part.is_null())
}

/// OpenShift holds a Job's pods to this range, even where it would admit another id from the user's own dry run.
async fn first_user(cluster: &Cluster, namespace: &str) -> Option<u32> {
    let namespace = cluster.get_json(&ObjectRef::namespace(namespace)).await.ok()??;
    namespace["metadata"]["annotations"]["openshift.io/sa.scc.uid-range"]
        .as_str()?
        .split(['/', '-'])
        .next()?
        .parse()
        .ok()
}

/// The first form that a dry run admits, or else why even the most modest is refused.
pub async fn first_admitted(cluster: &Cluster, namespace: &str, forms: &[(Fit, Object)]) -> Result<Fit> {
    let (mut refusals, user) = (Vec::new(), first_user(cluster, namespace).await);
    for (fit, pod) in forms {
        let mut pod = pod.clone();
        if let Some(user) = user.filter(|_| pod.body["spec"]["securityContext"]["runAsUser"] == USER) {
            pod.body["spec"]["securityContext"]["runAsUser"] = user.into();
        }
        match cluster.rehearse_creation(&pod, namespace).await {
            Ok(()) => return Ok(Fit { user, ..*fit }),
            Err(error) => refusals.push((*fit, error)),
        }
    }
    Err(refusals.into_iter().max_by_key(|(fit, _)| *fit).map_or_else(|| anyhow!("there is no pod"), |(_, error)| error))
}

/// As [`first_admitted`], but it gives the pods of the case before the time to free their quota.
pub async fn choose(cluster: &Cluster, namespace: &str, forms: &[(Fit, Object)]) -> Result<Fit> {
    let pauses = retry::within(Duration::from_secs(15), Duration::from_secs(1));
    let attempt = || first_admitted(cluster, namespace, forms);
    attempt.retry(pauses).when(|error| error.to_string().contains("exceeded quota")).await
}
