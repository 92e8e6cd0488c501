//! Where the locks and the journals are kept.

use anyhow::Result;

use super::{Cluster, is_ours};

pub const USUAL: &str = "default";

impl Cluster {
    /// A user who may not write to the usual place keeps the state in the first of `own` that allows it.
    pub async fn with_state_in_reach(self, own: &[&str]) -> Result<Self> {
        if self.settings.state_namespace.is_some() || self.can_keep_state(USUAL).await? {
            return Ok(self);
        }
        for namespace in own.iter().copied().chain([self.client.default_namespace()]) {
            if let Some(cluster) = self.with_state_in(namespace).await? {
                return Ok(cluster);
            }
        }
        Ok(self)
    }

    /// `None` where this user may not, or a teardown would delete the state with the namespace.
    pub(super) async fn with_state_in(&self, namespace: &str) -> Result<Option<Self>> {
        let stays = self.find_namespace(namespace).await?.is_some_and(|found| !is_ours(&found));
        let is_usable = stays && self.can_keep_state(namespace).await?;
        Ok(is_usable.then(|| Self { state_namespace: namespace.into(), ..self.clone() }))
    }

    async fn can_keep_state(&self, namespace: &str) -> Result<bool> {
        let may_create = |resource| self.may(namespace, resource, "create");
        Ok(tokio::try_join!(may_create("secrets"), may_create("leases.coordination.k8s.io"))? == (true, true))
    }
}
