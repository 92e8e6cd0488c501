//! Counting and naming accelerators. Every vendor's counts as a GPU, and so does a slice of one.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::PodResourceClaim;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::{Cluster, Meta, Node, ObjectRef, Pod, items, pod};

/// Node labels that name the GPU: of NVIDIA's and AMD's operators, GKE, and Karpenter on AWS.
const GPU_LABELS: [&str; 5] = [
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "cloud.google.com/gke-tpu-accelerator",
];

const MIG: &str = "nvidia.com/mig-";
/// How the resources begin that are not called `<vendor>/gpu`.
const OTHER_RESOURCES: [&str; 8] = [
    MIG,
    "nvidia.com/gpu.shared",
    "habana.ai/gaudi",
    "aws.amazon.com/neuron",
    "google.com/tpu",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "huawei.com/Ascend",
];
/// Words in the names of their drivers for dynamic resource allocation, which also hands out network cards.
const DRIVERS: [&str; 4] = ["gpu", "tpu", "neuron", "gaudi"];

pub fn gpu_count(resources: &BTreeMap<String, Quantity>) -> u32 {
    let is_gpu = |name: &str| name.ends_with("/gpu") || OTHER_RESOURCES.iter().any(|known| name.starts_with(known));
    resources.iter().filter(|(name, _)| is_gpu(name)).filter_map(|(_, count)| count.0.parse::<u32>().ok()).sum()
}

pub fn asks_for_gpus(pod: &Pod) -> bool {
    claims(pod).next().is_some() || limits(pod).any(|limits| gpu_count(limits) > 0)
}

fn claims(pod: &Pod) -> impl Iterator<Item = &PodResourceClaim> {
    pod.spec.iter().flat_map(|spec| spec.resource_claims.iter().flatten())
}

fn limits(pod: &Pod) -> impl Iterator<Item = &BTreeMap<String, Quantity>> {
    pod::containers(pod).iter().filter_map(|container| container.resources.as_ref()?.limits.as_ref())
}

impl Cluster {
    /// Those in its containers' limits, and the devices that its claims were given. A pod that has ended holds none.
    ///
    /// Pods may share a claim, so those that are among the `counted` do not count again.
    pub async fn gpus(&self, pod: &Pod, counted: &mut BTreeSet<(String, String)>) -> u32 {
        if pod::has_ended(pod) {
            return 0;
        }
        let statuses = pod.status.iter().flat_map(|status| status.resource_claim_statuses.iter().flatten());
        let made = statuses.map(|claim| &claim.resource_claim_name);
        let mut count = limits(pod).map(gpu_count).sum();
        for name in claims(pod).map(|claim| &claim.resource_claim_name).chain(made).flatten() {
            if counted.insert((pod.namespace().into(), name.clone())) {
                count += self.claimed_gpus(pod.namespace(), name).await;
            }
        }
        count
    }

    async fn claimed_gpus(&self, namespace: &str, name: &str) -> u32 {
        for version in ["resource.k8s.io/v1", "resource.k8s.io/v1beta1"] {
            if let Ok(Some(claim)) = self.get_json(&ObjectRef::new(version, "ResourceClaim", namespace, name)).await {
                let drivers = items(&claim["status"]["allocation"]["devices"]["results"])
                    .iter()
                    .filter_map(|device| device["driver"].as_str());
                return drivers.filter(|driver| DRIVERS.iter().any(|word| driver.contains(word))).count() as u32;
            }
        }
        self.warn(format!("ResourceClaim {name} cannot be read, so it counts as one GPU"));
        1
    }

    /// By the label that the pod asks for, which a user who may not read nodes can see too, or else by its node's.
    pub(super) async fn gpu_type(&self, pod: &Pod) -> Option<String> {
        let selector = pod.spec.as_ref()?.node_selector.as_ref();
        let product = match GPU_LABELS.iter().find_map(|key| selector?.get(*key)) {
            Some(asked) => asked.clone(),
            None => self.gpu_of_node(pod::node(pod)?).await?,
        };
        let slice = limits(pod).flat_map(BTreeMap::keys).find_map(|name| name.strip_prefix(MIG));
        Some(slice.map_or(product.clone(), |slice| format!("{product} MIG {slice}")))
    }

    async fn gpu_of_node(&self, name: &str) -> Option<String> {
        let node = self.get::<Node>(&ObjectRef::of::<Node>("", name)).await.unwrap_or_else(|_| {
            self.warn(format!(
                "the GPU type is not recorded, since nodes cannot be read; a nodeSelector on {} names it",
                GPU_LABELS[0]
            ));
            None
        })?;
        GPU_LABELS.iter().find_map(|key| node.label(key)).map(Into::into)
    }
}
