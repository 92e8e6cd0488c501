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
            // Redacting the objects also remembers their secrets, and keeps one from being read as `NAME=value`.
            let mut redacted = stack.manifest.clone();
            redacted.objects.iter_mut().for_each(|object| redact::value(&mut object.body));
            let settings = manifest::engine_settings(&redacted).into_iter();
            let settings = settings.map(|(name, value)| (name.clone(), redact::named(&name, &value)));
            settings.chain(stack.manifest.objects.first().map(|_| ("manifest".into(), identity(redacted)))).collect()
        }
        Serving::Process(processes) => {
            let mut setup = BTreeMap::new();
            for process in &processes.all {
                let name = &process.name;
                let env: BTreeMap<_, _> = process.env.iter().map(|(name, value)| (name, value.to_string())).collect();
                redact::learn(&env);
                setup.insert(format!("{name}.command"), redact::copy(&process.words()).join(" "));
                setup.insert(format!("{name}.replicas"), process.replicas.to_string());
                for (variable, value) in env {
                    setup.insert(format!("{name}.env.{variable}"), redact::named(variable, &value));
                }
            }
            setup
        }
    }
}

/// Of its objects with their variables filled in.
fn identity(manifest: Manifest) -> String {
    let mut hash = Sha256::new();
    for mut object in manifest.objects {
        object.body.sort_all_objects();
        hash.update(object.body.to_string());
    }
    format!("SHA-256 {}", hex::encode(&hash.finalize()[..6]))
}
