//! Helm installs and removes releases. The waiting is ours, since helm's sits out a doomed pod.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use brixbench_model::{files, text};
use brixbench_scenario::manifest::Manifest;
use serde_json::Value;
use tokio::process::Command;

use super::{Commands, MAX_YAML_BYTES, scratch};
use crate::cluster::Cluster;

const DOWNLOAD_TRIES: u32 = 3;

pub struct Helm<'a> {
    pub cluster: &'a Cluster,
    pub commands: &'a Commands,
}

#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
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
            let mut pull = self.helm(&["pull", "--untar", "--version", version, "--destination"]);
            self.download(pull.arg(pulled.path()).args(["--", chart])).await?;
            let unpacked =
                std::fs::read_dir(pulled.path())?.flatten().find(|entry| entry.path().join("Chart.yaml").exists());
            keep(&unpacked.context("helm pulled no chart")?.path(), folder)?;
        }
        Ok(())
    }

    /// Downloads a chart's dependencies into it, unless it brings them, and then moves it to `folder`.
    pub async fn complete(&self, chart: &Path, folder: &Path) -> Result<()> {
        let listed = self.commands.run(self.helm(&["dependency", "list"]).arg(chart)).await?;
        let mut states = listed.lines().skip(1).filter_map(|row| row.split_whitespace().next_back());
        if !states.all(|state| matches!(state, "ok" | "unpacked")) {
            self.download(self.helm(&["dependency", "update"]).arg(chart)).await?;
        }
        keep(chart, folder)
    }

    /// What [`Self::install`] would apply.
    pub async fn render(
        &self,
        release: Release<'_>,
        chart: &Path,
        values: &[PathBuf],
        flags: &[&str],
    ) -> Result<Manifest> {
        let mut template = self.on(release, &["template"]);
        let rendered = self.run_with_values(template.arg(chart).args(flags), values).await?;
        Manifest::parse(Path::new(release.name), &rendered)
    }

    pub async fn install(
        &self,
        release: Release<'_>,
        chart: &Path,
        values: &[PathBuf],
        flags: &[&str],
    ) -> Result<Installed> {
        let mut install = self.on(release, &["upgrade", "--install", "--create-namespace", "--reset-values"]);
        install.arg(chart).args(flags).arg(format!("--timeout={}s", self.cluster.settings.ready_timeout.as_secs()));
        self.run_with_values(&mut install, values).await?;

        let about = self.commands.run(&mut self.on(release, &["get", "metadata", "--output=json"])).await?;
        let about: Value = serde_json::from_str(&about).context("cannot read what `helm get metadata` printed")?;
        let chart = ["chart", "version"].map(|key| about[key].as_str().unwrap_or_default()).join(" ");
        let manifest = self.commands.run(&mut self.on(release, &["get", "manifest"])).await?;
        Ok(Installed { chart, manifest: Manifest::parse(Path::new(release.name), &manifest)? })
    }

    pub async fn uninstall(&self, release: Release<'_>) -> Result<()> {
        self.commands.run(&mut self.on(release, &["uninstall", "--ignore-not-found", "--no-hooks"])).await.map(drop)
    }

    /// Later files of `values` beat earlier ones.
    async fn run_with_values(&self, helm: &mut Command, values: &[PathBuf]) -> Result<String> {
        // Helm reads fewer encodings than we do.
        let copies = scratch(&self.cluster.settings.cache_dir())?;
        for (index, path) in values.iter().enumerate() {
            let name = text::slug(&path.file_name().unwrap_or_default().to_string_lossy());
            let copy = copies.path().join(format!("{index}-{name}"));
            files::write(&copy, text::read(path, MAX_YAML_BYTES)?)?;
            helm.arg("--values").arg(copy);
        }
        self.commands.run(helm).await
    }

    async fn download(&self, command: &mut Command) -> Result<()> {
        let mut tries = 1;
        loop {
            match self.commands.run(command).await {
                Err(_) if tries < DOWNLOAD_TRIES => tries += 1,
                outcome => return outcome.map(drop),
            }
        }
    }

    fn on(&self, release: Release, args: &[&str]) -> Command {
        let mut helm = self.helm(args);
        helm.args([release.name, "--namespace", release.namespace]);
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
    let moved =
        std::fs::create_dir_all(folder.parent().unwrap_or(folder)).and_then(|()| std::fs::rename(finished, folder));
    // Another run may have been quicker.
    moved
        .or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })
        .with_context(|| format!("cannot write {}", folder.display()))
}
