//! Asking whether this user may do something.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;

use super::Cluster;

pub const READ: &[&str] = &["get", "list", "watch"];
pub const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// By namespace (empty for the whole cluster) and resource, the latter as in `deployments.apps` or `pods/log`.
#[derive(Clone, Default)]
pub struct Permissions(pub(super) BTreeMap<(String, String), BTreeSet<&'static str>>);

impl Permissions {
    pub fn need(&mut self, namespace: &str, resource: &str, verbs: &[&'static str]) {
        self.0.entry((namespace.into(), resource.into())).or_default().extend(verbs);
    }

    /// To find a Service's pods, and read their logs and metrics.
    pub fn need_to_observe(&mut self, namespace: &str) {
        self.need_to_reach(namespace);
        self.need(namespace, "pods/log", &["get"]);
    }

    /// To find a Service's pods, and send them requests.
    pub fn need_to_reach(&mut self, namespace: &str) {
        for resource in ["pods", "services", "endpointslices.discovery.k8s.io"] {
            self.need(namespace, resource, READ);
        }
        // A WebSocket upgrade is a `get`, and since Kubernetes 1.35 needs `create` too.
        self.need(namespace, "pods/portforward", &["get", "create"]);
    }
}

impl Cluster {
    pub(crate) async fn require(&self, permissions: Permissions) -> Result<()> {
        let questions: Vec<_> =
            permissions.0.iter().flat_map(|(place, verbs)| verbs.iter().map(move |verb| (place, *verb))).collect();
        let answers = stream::iter(&questions).map(|((namespace, resource), verb)| self.may(namespace, resource, verb));
        let answers: Vec<bool> = answers.buffered(8).try_collect().await?;
        let mut missing = BTreeMap::<_, Vec<_>>::new();
        for ((place, verb), _) in questions.iter().zip(answers).filter(|(_, allowed)| !allowed) {
            missing.entry(place).or_default().push(*verb);
        }
        let lines = missing.iter().map(|((namespace, resource), verbs)| {
            let scope = if namespace.is_empty() { "cluster-wide".into() } else { format!("in namespace {namespace}") };
            format!("\n  {} {resource} {scope}", verbs.join(", "))
        });
        ensure!(missing.is_empty(), "nothing was touched, because this user may not:{}", lines.collect::<String>());
        Ok(())
    }

    pub(super) async fn may_all(&self, namespace: &str, resource: &str, verbs: &[&str]) -> Result<bool> {
        Ok(try_join_all(verbs.iter().map(|verb| self.may(namespace, resource, verb)))
            .await?
            .into_iter()
            .all(|allowed| allowed))
    }

    pub(super) async fn may(&self, namespace: &str, resource: &str, verb: &str) -> Result<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let attributes = ResourceAttributes {
            namespace: Some(namespace.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            verb: Some(verb.into()),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let (review, params) = (SelfSubjectAccessReview { spec, ..Default::default() }, PostParams::default());
        let api = Api::all(self.client.clone());
        let answer = self.request(|| api.create(&params, &review)).await.context("cannot check permissions")?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
