//! The real control planes, in front of simulated engines. `cargo xtask e2e --real DIR` loads their images.

mod aibrix;
mod dynamo;
mod llmd;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use brixbench_scenario::manifest::Manifest;
use serde_json::{Value, json};

use crate::providers::User;
use crate::providers::mirrors::Mirrors;
use crate::sandbox::part;
use crate::support::Expect;

const AIBRIX_VERSIONS: [&str; 2] = ["v0.6.0", "v0.7.0"];
/// They are awaited, and serve no completion.
const IDLE_IMAGES: [&str; 2] = ["aibrix/metadata-service", "aibrix/kuberay-operator"];
const BUSYBOX: &str = "brixbench.local/busybox:dev";

fn folder(name: &str) -> PathBuf {
    Path::new(&part("REAL")).join(name)
}

/// A user whose mirrors hold the real releases.
fn user() -> User {
    User::with(Mirrors::empty())
}

fn release_aibrix(mirrors: &Mirrors) {
    mirrors.write("aibrix/README", "Only the tags are read.");
    for version in AIBRIX_VERSIONS {
        mirrors.release("aibrix", version);
        for file in fs::read_dir(folder("aibrix").join(version)).unwrap().map(|entry| entry.unwrap()) {
            let documents = Manifest::read(&file.path()).unwrap().objects.into_iter().map(|mut object| {
                if object.kind != "CustomResourceDefinition" {
                    fit(&mut object.body, version);
                }
                format!("---\n{}\n", *object.body)
            });
            mirrors.write(&format!("web/{version}/{}", file.file_name().display()), &documents.collect::<String>());
        }
    }
}

/// Makes a release's objects fit a small node that pulls nothing.
fn fit(value: &mut Value, version: &str) {
    if let Some(requests) = value.pointer_mut("/resources/requests") {
        *requests = json!({"cpu": "10m"});
    }
    if let (Some(name), Some((repository, _))) =
        (value["name"].as_str(), value["image"].as_str().and_then(|image| image.rsplit_once(':')))
    {
        match repository {
            _ if IDLE_IMAGES.contains(&repository) => {
                *value = json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]});
            }
            "busybox" => value["image"] = BUSYBOX.into(),
            // The manifests of v0.6.0 name the images of v0.5.0.
            _ if repository.starts_with("aibrix/") => value["image"] = format!("{repository}:{version}").into(),
            _ => {}
        }
        value["imagePullPolicy"] = "IfNotPresent".into();
    }
    match value {
        Value::Object(keys) => keys.values_mut().for_each(|value| fit(value, version)),
        Value::Array(items) => items.iter_mut().for_each(|item| fit(item, version)),
        _ => {}
    }
}

/// The only packaged chart in a folder, and its version.
fn chart(name: &str) -> (PathBuf, String) {
    let mut files = fs::read_dir(folder(name)).unwrap().map(|entry| entry.unwrap().path());
    let chart = files.find(|path| path.extension().is_some_and(|extension| extension == "tgz")).unwrap();
    let about: Value =
        serde_yaml::from_str(&Command::new("helm").args(["show", "chart"]).arg(&chart).exits(0)).unwrap();
    (chart, about["version"].as_str().unwrap().into())
}
