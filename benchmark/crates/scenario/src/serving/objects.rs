//! The engine's Kubernetes objects, from a manifest, a chart or a kustomization.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use brixbench_store::logs;
use serde_json::Value;

use super::chart;
use super::variables::Variables;
use crate::locate;
use crate::manifest::{Manifest, Object, RESOURCE_POLICY};
use crate::yaml::{self, Fill, Spot};

const SOURCES: [&str; 3] = ["manifest", "helm", "kustomize"];

/// What the last point of a matrix was read from. Its neighbour often needs the same.
#[derive(Default)]
pub struct LastRead(Option<(String, yaml::File)>);

impl LastRead {
    pub(super) fn get(&mut self, key: String, read: impl FnOnce() -> Result<yaml::File>) -> Result<&yaml::File> {
        let kept = self.0.take().filter(|(last, _)| *last == key).map(|(_, file)| file);
        Ok(&self.0.insert((key, kept.map_or_else(read, Ok)?)).1)
    }
}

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
        return chart::render(&spot, namespace, variables, last);
    }
    if engine.key("kustomize").is_null() {
        let path = locate::file(&spot)?;
        return Manifest::filled(&path, last.get(String::new(), || yaml::File::read(&path))?, variables);
    }
    let typed = variables.fill(spot.text()?);
    let found = locate::find(&spot, &typed).ok_or_else(|| spot.error(format!("there is no folder `{typed}`")))?;
    let folder = found.parent().filter(|_| found.is_file()).unwrap_or(&found);
    let name = rendered_name(folder);
    let build = || yaml::File::parse(&name, &output(kustomize()?.arg(folder))?);
    let file = last.get(typed, build).map_err(|error| spot.error(format!("{error:#}")))?;
    Ok(Manifest { is_rendered: true, ..Manifest::filled(&name, file, &mut Unquoted(variables))? })
}

/// Kustomize drops the quotes around `"${N}"`, so its place has to say that the value is text.
struct Unquoted<'v, 'a>(&'v mut Variables<'a>);

impl Fill for Unquoted<'_, '_> {
    fn text(&mut self, text: &str) -> String {
        self.0.text(text)
    }

    fn words(&mut self, text: &str) -> Option<Vec<String>> {
        self.0.words(text)
    }

    fn keeps_text(&self, key: &str) -> bool {
        ["args", "command", "env", "labels", "matchLabels", "annotations", "data", "stringData"].contains(&key)
    }
}

/// The command that builds a kustomization, without its folder.
pub fn kustomize() -> Result<Command> {
    let mut programs = [("kustomize", "build"), ("kubectl", "kustomize")].into_iter();
    let found = programs.find(|(program, _)| which::which(program).is_ok());
    let (program, verb) = found.context("it needs kustomize or kubectl, and neither is on PATH")?;
    let mut command = Command::new(program);
    command.arg(verb);
    Ok(command)
}

/// Stands for a program's output in errors, whose line numbers are not those of any file.
pub(super) fn rendered_name(source: &Path) -> PathBuf {
    format!("{} (rendered)", source.display()).into()
}

pub(super) fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let Ok(output) = command.stdin(Stdio::null()).output() else { bail!("it needs {program}, which is not on PATH") };
    ensure!(output.status.success(), "{program} cannot render it:{}", logs::last_lines(&output.stderr));
    let limit = yaml::MAX_BYTES;
    ensure!(output.stdout.len() as u64 <= limit, "what {program} renders is over the limit of {} MiB", limit >> 20);
    Ok(String::from_utf8(output.stdout)?)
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
            let own = value["env"].as_array().into_iter().flatten().map(|entry| &entry["value"]);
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
