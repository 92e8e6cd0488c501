//! How a case's engines are set up, in a few lines that a verdict can lay side by side.

use std::collections::BTreeMap;

use brixbench_store::redact;
use sha2::{Digest, Sha256};

use crate::manifest::{self, Manifest};
use crate::plan::Serving;

/// It holds no secret.
pub fn of(serving: &Serving) -> BTreeMap<String, String> {
    match serving {
        Serving::Endpoint(url) => [("url".into(), redact::text(url.as_str()))].into(),
        Serving::Kubernetes(stack) => {
            let identity = identity(&stack.manifest);
            let settings = manifest::engine_settings(&stack.manifest).into_iter();
            let settings = settings.map(|(name, value)| (name.clone(), redact::named(&name, &value)));
            settings.chain([("manifest".into(), identity)]).collect()
        }
        Serving::Process(processes) => {
            let mut setup = BTreeMap::new();
            for process in &processes.all {
                let name = &process.name;
                redact::learn(
                    &process.env.iter().map(|(name, value)| (name, value.to_string())).collect::<BTreeMap<_, _>>(),
                );
                setup.insert(format!("{name}.command"), redact::copy(&process.words()).join(" "));
                setup.insert(format!("{name}.replicas"), process.replicas.to_string());
                for (variable, value) in &process.env {
                    setup.insert(format!("{name}.env.{variable}"), redact::named(variable, &value.to_string()));
                }
            }
            setup
        }
    }
}

/// Of its objects with their variables filled in. Redacting them also remembers their secrets.
fn identity(manifest: &Manifest) -> String {
    let mut hash = Sha256::new();
    for object in &manifest.objects {
        let mut body = serde_json::Value::clone(&object.body);
        redact::value(&mut body);
        body.sort_all_objects();
        hash.update(body.to_string());
    }
    format!("SHA-256 {}", hex::encode(&hash.finalize()[..6]))
}
