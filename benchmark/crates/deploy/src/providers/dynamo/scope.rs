//! Whether the case's operator gets the whole cluster, or has to live beside another.

use anyhow::{Result, bail};
use brixbench_scenario::manifest::{Manifest, Object};
use serde_json::Value;

use crate::Site;
use crate::cluster::pod_watch::{is_leaving, name_of, namespace_of};
use crate::providers::shared::{crd, items};

/// The kinds for which an operator starts pods or loads adapters.
const RECONCILED: [&str; 5] = [
    "dynamographdeployments",
    "dynamocomponentdeployments",
    "dynamographdeploymentrequests",
    "dynamomodels",
    "dynamocheckpoints",
];

pub enum Scope {
    /// It installs the CRDs, and serves their conversion webhook.
    Cluster,
    /// It serves the case's namespace alone, and leaves the CRDs to this other operator.
    Beside(String),
}

impl Scope {
    pub async fn choose(site: &Site) -> Result<Self> {
        let cluster = &site.cluster;
        let elsewhere = |objects: Vec<Value>| {
            let other =
                objects.iter().find(|found| namespace_of(found) != site.stack.namespace && !is_leaving(found))?;
            Some(format!("{}/{}", namespace_of(other), name_of(other)))
        };
        let operators = cluster.list("apps/v1", "Deployment", "", "app.kubernetes.io/part-of=dynamo-operator").await?;
        if let Some(operator) = elsewhere(operators) {
            return Ok(Self::Beside(operator));
        }
        for plural in RECONCILED {
            // Only the stored version can be read while no operator converts.
            let Some(definition) = cluster.get(&crd(&format!("{plural}.nvidia.com"))).await? else { continue };
            let stored = items(&definition["spec"]["versions"]).iter().find(|version| version["storage"] == true);
            let version = stored.and_then(|version| version["name"].as_str()).unwrap_or_default();
            let kind = definition["spec"]["names"]["kind"].as_str().unwrap_or_default();
            if let Some(theirs) = elsewhere(cluster.list(&format!("nvidia.com/{version}"), kind, "", "").await?) {
                bail!(
                    "the cluster has the {kind} {theirs} and no Dynamo operator, so this case's would take it over; \
                     remove it, or bring its own operator back"
                );
            }
        }
        Ok(Self::Cluster)
    }

    pub fn flags(&self) -> [&'static str; 2] {
        match self {
            Self::Cluster => {
                ["--set=dynamo-operator.namespaceRestriction.enabled=false", "--set=dynamo-operator.upgradeCRD=true"]
            }
            Self::Beside(_) => {
                ["--set=dynamo-operator.namespaceRestriction.enabled=true", "--set=dynamo-operator.upgradeCRD=false"]
            }
        }
    }
}

/// Older operators point the CRDs' conversion webhook at themselves even when restricted, so the other operator's
/// graphs would be unreadable once ours is gone. The rights that the chart gives its operator tell the two kinds apart.
pub fn may_change_crds(rendered: &Manifest) -> bool {
    let has = |list: &Value, wanted: &[&str]| items(list).iter().any(|word| wanted.iter().any(|w| word == w));
    let allows = |role: &Object| {
        items(&role.body["rules"]).iter().any(|rule| {
            has(&rule["resources"], &["customresourcedefinitions"]) && has(&rule["verbs"], &["patch", "update", "*"])
        })
    };
    rendered.of_kind("ClusterRole").any(allows)
}
