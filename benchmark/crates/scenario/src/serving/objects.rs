//! The engine's Kubernetes objects, from a manifest, a chart or a kustomization.

use anyhow::Result;
use serde_json::Value;

use super::rendered::{self, LastRead};
use super::variables::Variables;
use crate::locate;
use crate::manifest::{self, Manifest, Object, RESOURCE_POLICY};
use crate::yaml::{self, Spot};

const SOURCES: [&str; 3] = ["manifest", "helm", "kustomize"];

/// The one key of `engine` that gives its objects.
pub fn source<'a>(engine: &Spot<'a>) -> Result<Spot<'a>> {
    let mut given = SOURCES.into_iter().map(|key| engine.key(key)).filter(|spot| !spot.is_null());
    match (given.next(), given.next()) {
        (Some(only), None) => Ok(only),
        (_, Some(second)) => Err(second.error("give only one of `manifest`, `helm` and `kustomize`")),
        (None, _) => Err(engine.error("the key `manifest` is missing; or give `helm` or `kustomize`")),
    }
}

/// `namespace` is where a chart is told that it goes.
pub fn read(engine: &Spot, namespace: &str, variables: &mut Variables, last: &mut LastRead) -> Result<Manifest> {
    let spot = source(engine)?;
    if !engine.key("helm").is_null() {
        return rendered::chart(&spot, namespace, variables, last);
    }
    if engine.key("kustomize").is_null() {
        let path = locate::file(&spot)?;
        return Manifest::filled(&path, last.get(String::new(), || yaml::File::read(&path))?, variables);
    }
    rendered::kustomization(&spot, variables, last)
}

/// What the cluster would accept, and the user is unlikely to mean.
pub fn warnings(manifest: &Manifest) -> Vec<String> {
    let mut warnings = Vec::new();
    for object @ Object { kind, name, body, .. } in &manifest.objects {
        let place = object.origin.as_deref().unwrap_or_default();
        if kind == "PersistentVolumeClaim" && body["metadata"]["annotations"][RESOURCE_POLICY].is_null() {
            warnings.push(format!(
                "{place}: {kind} {name} is deleted after each case, with all that it holds; \
                 annotate it `{RESOURCE_POLICY}: keep`, or `delete` if that is meant"
            ));
        }
        let secrets =
            body["stringData"].as_object().filter(|_| kind == "Secret").into_iter().flat_map(|data| data.values());
        if secrets.chain(env_values(body)).filter_map(Value::as_str).any(is_placeholder) {
            warnings.push(format!(
                "{place}: a value of {kind} {name} is a `${{NAME}}` that nothing fills in, so the pod gets that very text; \
                 set it under `variables`, or take it from the environment with `secrets`"
            ));
        }
    }
    warnings
}

fn env_values(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(keys) => {
            let own = manifest::items(&value["env"]).map(|entry| &entry["value"]);
            own.chain(keys.values().flat_map(env_values)).collect()
        }
        Value::Array(items) => items.iter().flat_map(env_values).collect(),
        _ => Vec::new(),
    }
}

fn is_placeholder(text: &str) -> bool {
    let name = text.trim().strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}
