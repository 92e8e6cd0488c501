//! Where an installed AIBrix has its parts.

use crate::cluster::{Container, Deployment, ObjectRef, Pods};

pub const SYSTEM: &str = "aibrix-system";
pub const ENVOY_SYSTEM: &str = "envoy-gateway-system";
pub const GATEWAY: &str = "aibrix-gateway-plugins";
pub const GATEWAY_CONTAINER: &str = "gateway-plugin";
pub const ENVOY_LABELS: &str =
    "gateway.envoyproxy.io/owning-gateway-name=aibrix-eg,gateway.envoyproxy.io/owning-gateway-namespace=aibrix-system";

pub fn gateway() -> ObjectRef {
    ObjectRef::of::<Deployment>(SYSTEM, GATEWAY)
}

pub fn containers(deployment: &Deployment) -> &[Container] {
    deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()).map_or(&[], |pod| &pod.containers)
}

pub fn pods_of(deployment: &Deployment) -> Pods {
    Pods::matching(SYSTEM, deployment.spec.as_ref().and_then(|spec| spec.selector.match_labels.as_ref()))
}
