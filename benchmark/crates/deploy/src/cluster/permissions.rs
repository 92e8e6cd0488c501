//! The preflight: asking whether we may do all that the cases need, before any of it is done.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use brixbench_scenario::{Case, ClientKind, OWN_NAMESPACES, Provider};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;

use super::namespace::is_ours;
use super::objects::ObjectRef;
use super::{Cluster, plain};
use crate::providers;

pub const READ: &[&str] = &["get", "list", "watch"];
pub const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// By namespace (empty for the whole cluster) and resource, the latter as in `deployments.apps` or `pods/log`.
#[derive(Default)]
pub struct Permissions(BTreeMap<(String, String), BTreeSet<&'static str>>);

impl Permissions {
    pub fn need(&mut self, namespace: &str, resource: &str, verbs: &[&'static str]) {
        self.0.entry((namespace.into(), resource.into())).or_default().extend(verbs);
    }
}

impl Cluster {
    /// Checks the cases against the settings and the user's rights, and gives the namespaces to lock.
    /// With no cases, it checks what any case needs.
    pub async fn preflight(&self, cases: &[&Case]) -> Result<BTreeSet<String>> {
        let mut permissions = Permissions::default();
        let mut namespaces = BTreeSet::new();
        let mut locks = BTreeSet::new();
        for (case, stack) in cases.iter().filter_map(|case| Some((case, case.serving.stack()?))) {
            let check = async {
                providers::check(stack, &self.settings, &mut permissions)?;
                let client = self.settings.client.unwrap_or(case.workload.kind);
                if client == ClientKind::VllmBench {
                    permissions.need(&stack.namespace, "pods/exec", &["get", "create"]);
                } else if case.workload.clients > 1 {
                    permissions.need(&stack.namespace, "jobs.batch", MANAGE);
                }
                let brings_kinds = stack.manifest.of_kind("CustomResourceDefinition").next().is_some();
                for object in stack.manifest.objects.iter().filter(|object| object.kind != "Namespace") {
                    if matches!(stack.provider, Provider::Plain(_)) && !brings_kinds {
                        self.place(object, &stack.namespace).await?;
                    }
                    if let Some(kind) = self.find_kind(&object.api_version, &object.kind).await? {
                        let place = kind.at(object.namespace.as_deref().unwrap_or(&stack.namespace), &object.name);
                        let resource = format!("{}.{}", kind.resource.plural, kind.resource.group);
                        permissions.need(&place.namespace, resource.trim_end_matches('.'), MANAGE);
                    }
                }
                anyhow::Ok(())
            };
            check.await.with_context(|| format!("case {}", case.name))?;
            namespaces.insert(stack.namespace.as_str());
            locks.extend(
                providers::shared_namespaces(stack).iter().chain([&stack.namespace.as_str()]).map(|&name| name.into()),
            );
        }
        if cases.is_empty() {
            namespaces.insert(OWN_NAMESPACES[0]);
            permissions.need(OWN_NAMESPACES[0], "pods/exec", &["get", "create"]);
            permissions.need(OWN_NAMESPACES[0], "deployments.apps", MANAGE);
        }
        for namespace in namespaces {
            self.need_basics(namespace, &mut permissions).await;
        }
        self.require(permissions).await?;
        Ok(locks)
    }

    async fn need_basics(&self, namespace: &str, permissions: &mut Permissions) {
        let found = self.get(&ObjectRef::namespace(namespace)).await.ok().flatten();
        let verbs = if found.is_none_or(|found| is_ours(&found)) {
            &["get", "list", "watch", "create", "delete"][..]
        } else {
            &["get"]
        };
        permissions.need("", "namespaces", verbs);
        let state = &self.settings.state_namespace;
        permissions.need(state, "leases.coordination.k8s.io", &["get", "create", "update", "delete"]);
        permissions.need(state, "secrets", &["list", "create", "patch", "delete"]);
        permissions.need(namespace, "pods", MANAGE);
        permissions.need(namespace, "pods/log", &["get"]);
        // A WebSocket upgrade is a `get`, and since Kubernetes 1.35 needs `create` too.
        permissions.need(namespace, "pods/portforward", &["get", "create"]);
        permissions.need(namespace, "services", READ);
        permissions.need(namespace, "endpointslices.discovery.k8s.io", READ);
    }

    async fn require(&self, permissions: Permissions) -> Result<()> {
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

    async fn may(&self, namespace: &str, resource: &str, verb: &str) -> Result<bool> {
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
        let answer =
            self.retry(|| api.create(&params, &review)).await.map_err(plain).context("cannot check permissions")?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
