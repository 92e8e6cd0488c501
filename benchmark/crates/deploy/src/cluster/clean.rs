//! Removing what earlier runs left: before a case, and for `brixbench clean`.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;

use super::journal::{Journal, Undo};
use super::{Cluster, Locks, Meta, Namespace, ObjectRef, all_ok, is_ours, lease};

impl Cluster {
    /// Undoes a namespace's journal and deletes the namespace, if it is ours.
    pub(super) async fn reset(&self, namespace: &str, journal: Option<Journal>) -> Result<()> {
        let exists = self.get(&ObjectRef::namespace(namespace)).await?.is_some_and(|found| is_ours(&found));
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
        let mut names: BTreeSet<_> = Journal::all(self).await?.into_iter().map(|journal| journal.namespace).collect();
        let namespaces = self.list::<Namespace>("", "").await?;
        names.extend(namespaces.iter().filter(|namespace| is_ours(namespace)).map(|found| found.name().into()));
        let locks = self.list::<Lease>(&self.settings.state_namespace, lease::LABEL).await?;
        names.extend(locks.iter().filter_map(|lock| lock.name().strip_prefix(lease::PREFIX)).map(Into::into));
        Ok(names)
    }

    /// Leaves alone, and reports, what a live run holds.
    pub async fn clean(&self) -> Result<()> {
        let mut locks = Locks::new(self, "clean");
        let mut results = Vec::new();
        for namespace in self.leftovers().await? {
            let cleaned = async {
                locks.acquire(&namespace).await?;
                let journal = Journal::all(self).await?.into_iter().find(|journal| journal.namespace == namespace);
                for shared in journal.iter().flat_map(|journal| &journal.shared) {
                    locks.acquire(shared).await?;
                }
                self.reset(&namespace, journal).await
            };
            results.push(cleaned.await);
        }
        locks.release().await;
        all_ok(results)
    }
}
