//! A case's `secrets`, as objects. They are made only now, so that no plan or input holds their values.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use brixbench_scenario::SecretSource;
use brixbench_scenario::manifest::Object;
use brixbench_store::redact;
use k8s_openapi::ByteString;
use serde_json::json;

use super::Site;
use crate::cluster::{ObjectRef, Secret};

/// The key that makes a Secret a registry's login.
const LOGIN: &str = ".dockerconfigjson";

impl Site {
    pub(crate) async fn secrets(&self) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        for secret in &self.stack.secrets {
            let (kind, data) = match &secret.source {
                SecretSource::Env(variables) => {
                    let kind = variables.contains_key(LOGIN).then(|| "kubernetes.io/dockerconfigjson".to_owned());
                    (kind, from_env(variables)?)
                }
                SecretSource::Copy { namespace, name }
                    if *namespace == self.stack.namespace && *name == secret.name =>
                {
                    continue;
                }
                SecretSource::Copy { namespace, name } => {
                    let source = ObjectRef::of::<Secret>(namespace, name);
                    let found = self.cluster.get::<Secret>(&source).await?;
                    let found = found.with_context(|| format!("{source} does not exist, so it cannot be copied"))?;
                    (found.type_, found.data.unwrap_or_default())
                }
            };
            let kind = kind.unwrap_or("Opaque".into());
            let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret.name}, "type": kind, "data": data});
            redact::learn(&body);
            objects.push(Object::new(body)?);
        }
        Ok(objects)
    }
}

fn from_env(variables: &BTreeMap<String, String>) -> Result<BTreeMap<String, ByteString>> {
    let read = |(key, name): (&String, &String)| {
        let value = std::env::var(name).with_context(|| format!("cannot read {name}"))?;
        Ok((key.clone(), ByteString(value.into())))
    };
    variables.iter().map(read).collect()
}
