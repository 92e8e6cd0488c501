//! Helm installs and removes releases. The waiting is ours, since helm's sits out a failed pod.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::Retryable;
use brixbench_scenario::manifest::Manifest;
use brixbench_store::files;
use serde_json::Value;
use tokio::process::Command;

use super::{Cluster, ObjectRef, tries};
use crate::tools::{Commands, MAX_YAML_BYTES, scratch};

const DOWNLOAD_TRIES: usize = 3;

pub struct Helm<'a> {
    pub cluster: &'a Cluster,
    pub commands: &'a Commands,
}

pub struct Release<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub chart: &'a Path,
    /// Later files beat earlier ones.
    pub values: &'a [PathBuf],
    pub flags: &'a [&'a str],
}

pub struct Installed {
    /// Such as `dynamo-platform 1.2.1`.
    pub chart: String,
    pub manifest: Manifest,
}

impl Helm<'_> {
    /// Downloads a chart into `folder`, unless it is there.
    pub async fn pull(&self, chart: &str, version: &str, folder: &Path) -> Result<()> {
        if !folder.exists() {
            let pulled = scratch(&self.cluster.settings.cache_dir())?;
            let args = ["pull", "--untar", "--version", version, "--destination"];
            self.download(&args, pulled.path(), &["--", chart]).await?;
            let mut unpacked = std::fs::read_dir(pulled.path())?.flatten().map(|entry| entry.path());
            keep(&unpacked.find(|path| path.join("Chart.yaml").exists()).context("helm pulled no chart")?, folder)?;
        }
        Ok(())
    }

    /// Downloads a chart's dependencies into it, unless it brings them, and then moves it to `folder`.
    pub async fn complete(&self, chart: &Path, folder: &Path) -> Result<()> {
        let listed = self.commands.run(self.helm(&["dependency", "list"]).arg(chart)).await?;
        let mut states = listed.lines().skip(1).filter_map(|row| row.split_whitespace().next_back());
        if !states.all(|state| matches!(state, "ok" | "unpacked")) {
            self.download(&["dependency", "update"], chart, &[]).await?;
        }
        keep(chart, folder)
    }

    /// What [`Self::install`] would apply.
    pub async fn render(&self, release: &Release<'_>) -> Result<Manifest> {
        let mut template = self.on(release.name, release.namespace, &["template"]);
        let rendered = self.run_with_values(template.arg(release.chart).args(release.flags), release.values).await?;
        Manifest::parse(Path::new(release.name), &rendered)
    }

    pub(super) async fn install(&self, release: &Release<'_>) -> Result<Installed> {
        let helm = |args: &[&str]| self.on(release.name, release.namespace, args);
        let mut install = helm(&["upgrade", "--install", "--create-namespace", "--reset-values"]);
        let timeout = format!("--timeout={}s", self.cluster.settings.ready_timeout.as_secs());
        self.run_with_values(install.arg(release.chart).args(release.flags).arg(timeout), release.values).await?;

        let about = self.commands.run(&mut helm(&["get", "metadata", "--output=json"])).await?;
        let about: Value = serde_json::from_str(&about).context("cannot read what `helm get metadata` printed")?;
        let chart = ["chart", "version"].map(|key| about[key].as_str().unwrap_or_default()).join(" ");
        Ok(Installed { chart, manifest: self.manifest(release.name, release.namespace).await? })
    }

    async fn manifest(&self, name: &str, namespace: &str) -> Result<Manifest> {
        Manifest::parse(Path::new(name), &self.commands.run(&mut self.on(name, namespace, &["get", "manifest"])).await?)
    }

    /// Gives the objects to wait for, each of which stays until its pods have gone. Helm 4's own `--wait` fails at once
    /// on an object that is still terminating.
    pub(super) async fn uninstall(&self, name: &str, namespace: &str) -> Result<Vec<ObjectRef>> {
        // A release whose installation never began has no manifest, and a kind whose CRD has gone has no objects.
        let objects = self.manifest(name, namespace).await.map(|manifest| manifest.objects).unwrap_or_default();
        let mut leaving = Vec::new();
        for object in objects.iter().filter(|object| !object.is_kept()) {
            leaving.extend(self.cluster.place(object, namespace).await);
        }
        let flags = ["uninstall", "--ignore-not-found", "--no-hooks", "--cascade=foreground"];
        self.commands.run(&mut self.on(name, namespace, &flags)).await?;
        Ok(leaving)
    }

    async fn run_with_values(&self, helm: &mut Command, values: &[PathBuf]) -> Result<String> {
        // Helm reads fewer encodings than we do.
        let copies = scratch(&self.cluster.settings.cache_dir())?;
        for (index, path) in values.iter().enumerate() {
            let name = files::slug(path.file_name().unwrap_or_default().to_string_lossy());
            let copy = copies.path().join(format!("{index}-{name}"));
            files::write(&copy, files::read_text(path, MAX_YAML_BYTES)?)?;
            helm.arg("--values").arg(copy);
        }
        self.commands.run(helm).await
    }

    async fn download(&self, args: &[&str], folder: &Path, last_args: &[&str]) -> Result<()> {
        let attempt = || async { self.commands.run(self.helm(args).arg(folder).args(last_args)).await };
        attempt.retry(tries(DOWNLOAD_TRIES, Duration::ZERO)).await.map(drop)
    }

    fn on(&self, release: &str, namespace: &str, args: &[&str]) -> Command {
        let mut helm = self.helm(args);
        helm.args([release, "--namespace", namespace]);
        // The user may switch contexts in another terminal while a run lasts.
        helm.args(self.cluster.context.iter().map(|context| format!("--kube-context={context}")));
        helm
    }

    /// With repositories of its own, so that the user's are neither refreshed nor changed.
    fn helm(&self, args: &[&str]) -> Command {
        let state = self.cluster.settings.cache_dir().join("helm");
        let mut helm = Command::new("helm");
        helm.env("HELM_REPOSITORY_CONFIG", state.join("repositories.yaml")).env("HELM_REPOSITORY_CACHE", state);
        helm.args(args);
        helm
    }
}

fn keep(finished: &Path, folder: &Path) -> Result<()> {
    let parent = folder.parent().unwrap_or(folder);
    match std::fs::create_dir_all(parent).and_then(|()| std::fs::rename(finished, folder)) {
        // Another run was quicker.
        Err(_) if folder.exists() => Ok(()),
        moved => moved.with_context(|| format!("cannot write {}", folder.display())),
    }
}
