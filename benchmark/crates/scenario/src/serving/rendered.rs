//! `engine.helm` and `engine.kustomize`. Their programs only render, so the objects go the way of a manifest's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use brixbench_store::{files, logs, redact};
use serde_json::Value;

use super::variables::Variables;
use crate::locate;
use crate::manifest::{Manifest, OF_CRDS_FOLDER, Object};
use crate::yaml::{self, AsWritten, Fill, Spot};

const DEFAULT_RELEASE: &str = "engine";

/// What the last point of a matrix was read from. Its neighbour often needs the same.
#[derive(Default)]
pub struct LastRead(Option<(String, yaml::File)>);

impl LastRead {
    pub(super) fn get(&mut self, key: String, read: impl FnOnce() -> Result<yaml::File>) -> Result<&yaml::File> {
        let kept = self.0.take().filter(|(last, _)| *last == key).map(|(_, file)| file);
        Ok(&self.0.insert((key, kept.map_or_else(read, Ok)?)).1)
    }
}

pub fn chart(spot: &Spot, namespace: &str, variables: &mut Variables, last: &mut LastRead) -> Result<Manifest> {
    let mut filled = |key: &str| spot.key(key).text().ok().map(|text| variables.fill(text));
    let (typed, release) = (filled("chart").unwrap_or_default(), filled("release").unwrap_or(DEFAULT_RELEASE.into()));
    let repo = filled("repo");
    let chart = locate::find(spot, &typed).filter(|_| repo.is_none()).unwrap_or(typed.into());
    let mut flags = vec![format!("--namespace={namespace}"), "--include-crds".into(), "--skip-tests".into()];
    flags.extend(repo.map(|url| format!("--repo={url}")));
    flags.extend(filled("version").map(|version| format!("--version={version}")));
    for version in spot.key("apiVersions").items() {
        flags.push(format!("--api-versions={}", variables.fill(version.text()?)));
    }
    let mut set = Vec::new();
    for (key, value) in spot.key("set").entries()? {
        settings(key, &value, variables, &mut set)?;
    }
    let mut values = Vec::new();
    for file in spot.key("values").items() {
        let path = locate::file_called(&file, &variables.fill(file.text()?))?;
        values.extend(yaml::File::read(&path)?.documents().map(|document| document.to_json_with(variables)));
    }
    redact::learn(&(&flags, Vec::from_iter(set.iter().map(|(_, flag)| flag)), &values));

    let name = rendered_name(Path::new(&redact::text(&chart.to_string_lossy())));
    let input = ChartInput { release, chart, flags, set, values };
    let key = format!("{:?} {} {:?} {:?} {:?}", input.chart, input.release, input.flags, input.set, input.values);
    let file = last.get(key, || {
        input.learn_default_secrets();
        yaml::File::parse(&name, &mark_crds(&input.render()?))
    });
    let mut manifest =
        Manifest::filled(&name, file.map_err(|error| spot.error(format!("{error:#}")))?, &mut AsWritten)?;
    manifest.objects.retain(is_installed);
    Ok(Manifest { is_rendered: true, chart_input: Some(input.into()), ..manifest })
}

/// Marks the objects of a chart's `crds/` folder, which only a comment of Helm's tells from the rest.
fn mark_crds(rendered: &str) -> String {
    let mut is_of_crds = false;
    let marked = rendered.split_inclusive('\n').map(|line| {
        if let Some(source) = line.strip_prefix("# Source: ") {
            is_of_crds = !source.contains("/templates/") && source.split('/').any(|folder| folder == "crds");
        }
        let is_kind = is_of_crds && line.starts_with("kind:");
        if is_kind { format!("{OF_CRDS_FOLDER}: true\n{line}") } else { line.into() }
    });
    marked.collect()
}

/// This is all that `helm template` is given. It may hold secrets.
#[derive(Clone, derive_more::Debug)]
#[debug("{chart:?}")]
pub struct ChartInput {
    release: String,
    chart: PathBuf,
    flags: Vec<String>,
    /// Each key comes with its flag.
    set: Vec<(String, String)>,
    values: Vec<Value>,
}

impl ChartInput {
    /// A chart's own values may hold a secret that it renders under a harmless name.
    fn learn_default_secrets(&self) {
        let place = self.flags.iter().filter(|flag| flag.starts_with("--repo=") || flag.starts_with("--version="));
        // What goes wrong here also does when the chart is rendered.
        let text = output(Command::new("helm").args(["show", "values"]).args(place).arg("--").arg(&self.chart));
        let file = text.and_then(|text| yaml::File::parse(&self.chart, &text));
        file.iter().flat_map(yaml::File::documents).for_each(|values| redact::learn(&values.to_json()));
    }

    fn render(&self) -> Result<String> {
        let (mut helm, copies) = (Command::new("helm"), tempfile::tempdir()?);
        helm.arg("template").args(&self.flags).args(self.set.iter().map(|(_, flag)| flag));
        for (index, document) in self.values.iter().enumerate() {
            let path = copies.path().join(format!("{index}.json"));
            files::write_json(&path, document)?;
            helm.arg("--values").arg(path);
        }
        let text = output(helm.args(["--", &self.release]).arg(&self.chart))?;
        // A registry's report of the download may come first.
        Ok(text[text.find("---\n").unwrap_or(0)..].into())
    }

    /// Names a setting in which the two differ, and that neither renders differently with the other's value.
    pub(crate) fn idle_difference(&self, other: &Self) -> Option<String> {
        let differing =
            self.set.iter().chain(&other.set).filter(|it| !(self.set.contains(it) && other.set.contains(it)));
        let keys: BTreeSet<_> = differing.map(|(key, _)| Some(key)).collect();
        // No key stands for the values files as a whole.
        let mut settings = keys.into_iter().chain((self.values != other.values).then_some(None));
        let idle =
            settings.find(|key| self.renders_the_same_with(other, *key) && other.renders_the_same_with(self, *key))?;
        Some(idle.map_or("their Helm values files".into(), |key| format!("the Helm value `{key}`")))
    }

    fn renders_the_same_with(&self, other: &Self, key: Option<&String>) -> bool {
        let mut mixed = self.clone();
        match key {
            Some(key) => {
                mixed.set.retain(|(own, _)| own != key);
                mixed.set.extend(other.set.iter().filter(|(own, _)| own == key).cloned());
            }
            None => mixed.values.clone_from(&other.values),
        }
        // A value without which the chart cannot be rendered has an effect too.
        mixed.render().is_ok_and(|text| self.render().is_ok_and(|own| own == text))
    }
}

/// Adds a flag for each value under `key`, so that a map changes only the keys that it names.
fn settings(key: &str, value: &Spot, variables: &mut Variables, flags: &mut Vec<(String, String)>) -> Result<()> {
    if value.is_map() && !value.entries()?.is_empty() {
        let below = |(inner, value): (&str, Spot)| {
            settings(&format!("{key}.{}", inner.replace('.', "\\.")), &value, variables, flags)
        };
        return value.entries()?.into_iter().try_for_each(below);
    }
    let value = match value.text() {
        Ok(text) if variables.words(text).is_none() => {
            let filled = variables.fill(text);
            // A variable needs quotes between braces, so its value has to tell its type. `1.20` stays text.
            let typed = serde_json::from_str(&filled).ok().filter(|it: &Value| it.is_number() || it.is_boolean());
            let is_quoted = filled == text && value.to_json().is_string();
            typed.filter(|it| !is_quoted && it.to_string().as_str() == filled).unwrap_or(filled.into())
        }
        _ => value.to_json_with(variables),
    };
    redact::learn(&serde_json::json!({key: value}));
    // From JSON, Helm reads a whole number as a float, and prints a million as 1e+06.
    flags.push((key.into(), format!("--set{}={key}={value}", if value.is_i64() { "" } else { "-json" })));
    Ok(())
}

/// A hook for an upgrade, a rollback or a deletion is no part of an installation.
fn is_installed(object: &Object) -> bool {
    let hooks = object.body["metadata"]["annotations"]["helm.sh/hook"].as_str();
    hooks.is_none_or(|hooks| hooks.split(',').any(|hook| matches!(hook.trim(), "pre-install" | "post-install")))
}

pub fn kustomization(spot: &Spot, variables: &mut Variables, last: &mut LastRead) -> Result<Manifest> {
    let typed = variables.fill(spot.text()?);
    let found = locate::find(spot, &typed).ok_or_else(|| spot.error(format!("there is no folder `{typed}`")))?;
    let folder = found.parent().filter(|_| found.is_file()).unwrap_or(&found);
    let name = rendered_name(folder);
    let build = || yaml::File::parse(&name, &output(kustomize()?.arg(folder))?);
    let file = last.get(typed, build).map_err(|error| spot.error(format!("{error:#}")))?;
    Ok(Manifest { is_rendered: true, ..Manifest::filled(&name, file, &mut Unquoted(variables))? })
}

/// Kustomize drops the quotes around `"${N}"`, so its place has to say that the value is text.
struct Unquoted<'v, 'a>(&'v mut Variables<'a>);

impl Fill for Unquoted<'_, '_> {
    fn fill(&mut self, text: &str) -> String {
        self.0.fill(text)
    }

    fn words(&mut self, text: &str) -> Option<Vec<String>> {
        self.0.words(text)
    }

    fn keeps_text(&self, key: &str) -> bool {
        yaml::TEXT_KEYS.contains(&key)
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
fn rendered_name(source: &Path) -> PathBuf {
    format!("{} (rendered)", source.display()).into()
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let Ok(output) = command.stdin(Stdio::null()).output() else { bail!("it needs {program}, which is not on PATH") };
    ensure!(output.status.success(), "{program} cannot render it:{}", logs::last_lines(&output.stderr));
    let limit = yaml::MAX_BYTES;
    ensure!(output.stdout.len() as u64 <= limit, "what {program} renders is over the limit of {} MiB", limit >> 20);
    Ok(String::from_utf8(output.stdout)?)
}
