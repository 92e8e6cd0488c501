//! Removing what earlier runs left: before a case, and for `brixbench clean`.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;

use super::journal::{Journal, StoredJournal, Undo};
use super::namespace::{is_for_cases, is_kept};
use super::{Cluster, Locks, Meta, Namespace, ObjectRef, all_ok, is_ours, lease};

impl Cluster {
    /// Undoes a namespace's journal and deletes the namespace, if it is ours.
    pub(super) async fn reset(&self, namespace: &str, journal: Option<Journal>) -> Result<()> {
        let exists = self.find_namespace(namespace).await?.is_some_and(|found| is_ours(&found));
        if let Some(mut journal) = journal {
            self.ui.note(&format!("undoing what an earlier case left in {namespace}"));
            journal.undo(self, || {}).await?;
        }
        if exists && self.exists(&ObjectRef::namespace(namespace)).await? {
            self.ui.note(&format!("deleting namespace {namespace}"));
            let mut journal = Journal::new(namespace);
            journal.record(self, [Undo::Namespace(namespace.into())]).await?;
            journal.undo(self, || {}).await?;
        }
        Ok(())
    }

    /// The namespaces where something of ours is left.
    pub async fn leftovers(&self) -> Result<BTreeSet<String>> {
        let mut names: BTreeSet<_> =
            StoredJournal::all(self).await?.into_iter().map(|journal| journal.home().to_owned()).collect();
        let namespaces = self.search::<Namespace>(is_ours).await?.unwrap_or_default();
        names.extend(namespaces.iter().map(|found| found.name().into()));
        let locks = self.list::<Lease>(&self.state_namespace, lease::LABEL).await?;
        names.extend(locks.iter().filter_map(|lock| lock.name().strip_prefix(lease::PREFIX)).map(Into::into));
        Ok(names)
    }

    /// The namespaces of cases that stay, because they hold something that asked to be kept.
    pub async fn kept_namespaces(&self) -> Result<Vec<String>> {
        let found = self.search::<Namespace>(|namespace| is_for_cases(namespace) && is_kept(namespace)).await?;
        Ok(found.iter().flatten().map(|namespace| namespace.name().into()).collect())
    }

    /// Cleans every namespace, or `only` one. Leaves alone, and reports, what a live run holds.
    pub async fn clean(&self, only: Option<&str>) -> Result<()> {
        // The namespace's own admin may have kept the state there.
        if let Some(namespace) = only.filter(|only| *only != self.state_namespace)
            && let Some(theirs) = self.with_state_in(namespace).await?
        {
            theirs.clean_by_state(only).await?;
        }
        self.clean_by_state(only).await
    }

    async fn clean_by_state(&self, only: Option<&str>) -> Result<()> {
        let mut locks = Locks::new(self, "clean");
        let mut results = Vec::new();
        for namespace in self.leftovers().await?.into_iter().filter(|name| only.is_none_or(|only| only == name)) {
            let cleaned = async {
                locks.acquire(&namespace).await?;
                let mut journals = StoredJournal::all(self).await?;
                journals.retain(|journal| journal.home() == namespace);
                let journal = journals.extract_if(.., |journal| journal.namespace == namespace).next();
                for of_guest in journals {
                    of_guest.open(self).await?.undo(self, || {}).await?;
                }
                for shared in journal.iter().flat_map(|journal| &journal.shared) {
                    locks.acquire(shared).await?;
                }
                let Some(stored) = journal else { return self.reset(&namespace, None).await };
                self.reset(&namespace, Some(stored.open(self).await?)).await
            };
            results.push(cleaned.await);
        }
        locks.release().await;
        all_ok(results)
    }
}
