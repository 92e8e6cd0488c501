//! Whether the case's operator gets the whole cluster, or has to live beside another.

use anyhow::{Result, bail};
use brixbench_scenario::manifest::{Manifest, Object};
use serde_json::Value;

use crate::Site;
use crate::cluster::{Crd, Deployment, Meta, ObjectRef, items};

/// The chart's flags for an operator that installs the CRDs, and serves their conversion webhook.
pub const CLUSTER: &[&str] =
    &["--set=dynamo-operator.namespaceRestriction.enabled=false", "--set=dynamo-operator.upgradeCRD=true"];
/// For one that serves the case's namespace alone, and leaves the CRDs to the other operator.
pub const NAMESPACE: &[&str] =
    &["--set=dynamo-operator.namespaceRestriction.enabled=true", "--set=dynamo-operator.upgradeCRD=false"];

/// The kinds for which an operator starts pods or loads adapters.
const RECONCILED: [&str; 5] = [
    "dynamographdeployments",
    "dynamocomponentdeployments",
    "dynamographdeploymentrequests",
    "dynamomodels",
    "dynamocheckpoints",
];

/// The operator that the case's has to live beside, if there is one.
pub async fn other_operator(site: &Site) -> Result<Option<String>> {
    let cluster = &site.cluster;
    let operators = cluster.list::<Deployment>("", "app.kubernetes.io/part-of=dynamo-operator").await?;
    if let Some(operator) = first_elsewhere(site, &operators) {
        return Ok(Some(operator));
    }
    for plural in RECONCILED {
        let name = format!("{plural}.nvidia.com");
        let Some(Crd { spec, .. }) = cluster.get(&ObjectRef::crd(&name)).await? else { continue };
        // Only the stored version can be read while no operator converts.
        let stored = spec.versions.iter().find(|version| version.storage).map_or("", |version| &version.name);
        let kind = &spec.names.kind;
        let objects = cluster.list_kind(&format!("nvidia.com/{stored}"), kind, "").await?;
        if let Some(theirs) = first_elsewhere(site, &objects) {
            bail!(
                "the cluster has the {kind} {theirs} and no Dynamo operator, so this case's would take it over; \
                 remove it, or bring its own operator back"
            );
        }
    }
    Ok(None)
}

fn first_elsewhere(site: &Site, objects: &[impl Meta]) -> Option<String> {
    let other = objects.iter().find(|found| found.namespace() != site.stack.namespace && !found.is_terminating());
    other.map(Meta::full_name)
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
