//! Asking whether we may do all that the cases need, before any of it is done.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use brixbench_scenario::{Action, Case, ClientKind, OWN_NAMESPACES, Provider, SecretSource, Stack, Target};

use crate::cluster::{CRD, Cluster, MANAGE, Meta, Permissions, is_ours};
use crate::providers;

impl Cluster {
    /// Checks the cases against the settings and the user's rights, and gives the namespaces to lock.
    /// With no cases, it checks what any case needs.
    pub async fn preflight(&self, cases: &[&Case]) -> Result<BTreeSet<String>> {
        let (permissions, locks) = self.needs(cases).await?;
        self.require(permissions).await?;
        Ok(locks)
    }

    pub(crate) async fn needs(&self, cases: &[&Case]) -> Result<(Permissions, BTreeSet<String>)> {
        let mut permissions = Permissions::default();
        let mut namespaces = BTreeSet::new();
        let mut shared = BTreeSet::new();
        for case in cases {
            let Some(stack) = case.serving.stack() else { continue };
            self.check_case(case, stack, &mut permissions).await.with_context(|| format!("case {}", case.name))?;
            namespaces.insert(stack.namespace.as_str());
            shared.extend(providers::of(stack).shared_namespaces());
        }
        let locks = namespaces.union(&shared).map(ToString::to_string).collect();
        if cases.is_empty() {
            namespaces.insert(OWN_NAMESPACES[0]);
            permissions.need(OWN_NAMESPACES[0], "pods/exec", &["get", "create"]);
            permissions.need(OWN_NAMESPACES[0], "deployments.apps", MANAGE);
        }
        for namespace in namespaces {
            self.need_basics(namespace, &mut permissions).await;
        }
        Ok((permissions, locks))
    }

    async fn check_case(&self, case: &Case, stack: &Stack, permissions: &mut Permissions) -> Result<()> {
        providers::of(stack).check(stack, &self.settings, permissions)?;
        if self.settings.client.unwrap_or(case.workload.kind) == ClientKind::VllmBench {
            permissions.need(&stack.namespace, "pods/exec", &["get", "create"]);
        } else if case.workload.clients > 1 {
            permissions.need(&stack.namespace, "jobs.batch", MANAGE);
        }
        for secret in &stack.secrets {
            permissions.need(&stack.namespace, "secrets", MANAGE);
            if let SecretSource::Copy { namespace, .. } = &secret.source {
                permissions.need(namespace, "secrets", &["get"]);
            }
        }
        if !case.events.is_empty() {
            let theirs =
                if let Provider::Service(running) = &stack.provider { Some(&*running.service.namespace) } else { None };
            // The first shared namespace holds the provider's gateway.
            let is_on_gateway =
                case.events.iter().any(|event| event.action.target().is_some_and(|it| it.groups == [Target::GATEWAY]));
            let gateway = providers::of(stack).shared_namespaces().first().copied().filter(|_| is_on_gateway);
            theirs.into_iter().chain(gateway).for_each(|namespace| permissions.need(namespace, "pods", &["delete"]));
        }
        let applied = case.events.iter().flat_map(|event| match &event.action {
            Action::Apply { objects, .. } => &objects[..],
            _ => &[],
        });
        for object in applied.clone() {
            self.place(object, &stack.namespace).await?;
        }
        let kinds_must_exist =
            matches!(stack.provider, Provider::Plain(_)) && stack.manifest.of_kind(CRD).next().is_none();
        for object in stack.manifest.objects.iter().chain(applied).filter(|object| object.kind != "Namespace") {
            if kinds_must_exist {
                self.place(object, &stack.namespace).await?;
            }
            if let Some(kind) = self.find_kind(&object.api_version, &object.kind).await? {
                let place = kind.at(object.namespace.as_deref().unwrap_or(&stack.namespace), &object.name);
                let resource = format!("{}.{}", kind.resource.plural, kind.resource.group);
                permissions.need(&place.namespace, resource.trim_end_matches('.'), MANAGE);
            }
        }
        Ok(())
    }

    async fn need_basics(&self, namespace: &str, permissions: &mut Permissions) {
        let found = self.find_namespace(namespace).await.ok().flatten();
        // One that cannot be read may be one of ours that is still to be created.
        // A detached run has had its namespaces made for it.
        let is_unreadable =
            found.as_ref().is_some_and(|found| found.name().is_empty()) && self.settings.submitter.is_none();
        if found.is_none_or(|found| is_ours(&found)) || (is_unreadable && OWN_NAMESPACES.contains(&namespace)) {
            permissions.need("", "namespaces", &["get", "list", "watch", "create", "delete"]);
        }
        let state = &self.state_namespace;
        permissions.need(state, "leases.coordination.k8s.io", &["get", "create", "update", "delete"]);
        permissions.need(state, "secrets", &["list", "create", "patch", "delete"]);
        permissions.need(namespace, "pods", MANAGE);
        permissions.need_to_observe(namespace);
    }
}
