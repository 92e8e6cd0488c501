//! The keys of `provider: aibrix`.

use anyhow::Result;
use brixbench_model::text::same_key;
use brixbench_store::redact;
use serde::Deserialize;

use crate::format::CaseKeys;
use crate::locate;
use crate::manifest::Object;
use crate::matrix::Point;
use crate::plan::{Aibrix, Change, GatewayFile, Patch, Source};
use crate::yaml::{self, Spot};

pub fn read(keys: &CaseKeys, spot: &Spot, point: &Point, warnings: &mut Vec<String>) -> Result<Aibrix> {
    if keys.vke_dev && !keys.fullstack {
        return Err(spot.key("vkeDev").error("this needs `fullstack: true`"));
    }
    if keys.platform.as_ref().is_some_and(|platform| platform.values_file.is_some()) {
        warnings.push(spot.key("platform").key("valuesFile").say("provider aibrix does not use this file"));
    }
    let mut gateway_env = keys.gateway.as_ref().map(|gateway| gateway.env.clone()).unwrap_or_default();
    for (name, value) in point.gateway_env() {
        gateway_env.insert(name.into(), Some(value.text()?.into()));
    }
    redact::learn(&gateway_env);
    let image = keys.gateway.as_ref().and_then(|gateway| gateway.image.as_ref());
    let resources = spot.key("gateway").key("resources").items();
    Ok(Aibrix {
        source: source(keys, spot, warnings)?,
        fullstack: keys.fullstack,
        vke_dev: keys.vke_dev,
        gateway_env,
        gateway_resources: resources.iter().map(gateway_file).collect::<Result<_>>()?,
        base_image: image.and_then(|image| image.base_image.clone()),
        output_repository: image.and_then(|image| image.output_repository.clone()),
    })
}

fn source(keys: &CaseKeys, spot: &Spot, warnings: &mut Vec<String>) -> Result<Source> {
    // These become arguments of git and parts of paths.
    let revision = |key: &str, text: &str| {
        let odd = text.is_empty()
            || text.starts_with(['-', '/'])
            || text.contains("..")
            || text.contains(char::is_whitespace);
        if odd { Err(spot.key(key).expected("a git tag or revision")) } else { Ok(text.to_owned()) }
    };
    match (&keys.version, &keys.commit, &keys.local_path) {
        (Some(version), None, None) => Ok(Source::Version(revision("version", version.trim())?)),
        (None, Some(commit), None) => Ok(Source::Commit(revision("commit", commit.trim())?)),
        (None, None, Some(typed)) => {
            let spot = spot.key("localPath");
            let path = locate::path(&spot, typed);
            if !path.exists() {
                warnings.push(spot.say(format!("{} does not exist on this machine", path.display())));
            } else if !path.join(".git").exists() {
                return Err(spot.error(format!("{} is not a git checkout", path.display())));
            }
            Ok(Source::LocalPath(path))
        }
        _ => Err(spot.error("provider aibrix needs exactly one of `version`, `commit` and `localPath`")),
    }
}

#[derive(Deserialize)]
struct PatchTarget {
    kind: String,
    name: String,
    namespace: Option<String>,
    r#type: Option<PatchType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PatchType {
    Merge,
    Strategic,
}

fn gateway_file(spot: &Spot) -> Result<GatewayFile> {
    let path = locate::file(spot)?;
    let mut changes = Vec::new();
    for document in yaml::File::read(&path)?.documents() {
        let mut body = document.to_json();
        redact::learn(&body);
        if !document.key("patchTarget").is_present() {
            changes.extend(Object::all_in(&document, body)?.into_iter().map(Change::Apply));
            continue;
        }
        let PatchTarget { kind, name, namespace, r#type } = document.key("patchTarget").read()?;
        if let Some(body) = body.as_object_mut() {
            body.retain(|key, _| !same_key(key, "patchTarget"));
        }
        let strategic = matches!(r#type, Some(PatchType::Strategic));
        if !strategic && body.to_string().contains("\"$patch\":") {
            return Err(document.key("patchTarget").error("`$patch` only works with `type: strategic`"));
        }
        changes.push(Change::Patch(Patch { kind, name, namespace, strategic, body }));
    }
    if changes.is_empty() {
        return Err(spot.error(format!("{} holds no object and no patch", path.display())));
    }
    Ok(GatewayFile { path, changes })
}
