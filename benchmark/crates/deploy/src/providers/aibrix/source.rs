//! From `version`, `commit` or `localPath` to files and a gateway image.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use brixbench_model::Phase;
use brixbench_scenario::manifest::Manifest;
use brixbench_scenario::{Aibrix, Source};
use brixbench_store::files;
use tempfile::TempDir;
use tokio::process::Command;

use super::layout::{GATEWAY, GATEWAY_CONTAINER};
use super::platform::{self, Platform};
use crate::Site;
use crate::cluster::{CRD, items};
use crate::tools::git::{self, Repository};
use crate::tools::{download, scratch};

const DOCKERFILE: &str = "build/container/Dockerfile.gateway";

pub enum Fetched {
    Release(Release),
    Tree(Tree),
    /// For `vkeDev`, whose overlays are only in the release's source.
    ReleaseAndTree(Release, Tree),
}

pub struct Image {
    pub name: String,
    /// Where it was built here, and so runs on one kind of node only.
    pub platform: Option<Platform>,
}

pub struct Release {
    version: String,
    /// Megabytes of CRDs, which only `fullstack` reads.
    pub dependencies: Vec<PathBuf>,
    pub core: Manifest,
}

/// A copy of the source, removed when it is dropped.
pub struct Tree {
    pub folder: TempDir,
    /// Such as `v0.6.0-d41653b`. Uncommitted edits add their own hash.
    identity: String,
}

pub async fn fetch(site: &Site, case: &Aibrix) -> Result<Fetched> {
    let settings = &site.cluster.settings;
    let claimed = settings.gateway_commit.as_deref();
    let from_remote = async |revision: &str| {
        let repository = Repository::cache(&site.commands, &settings.cache_dir().join("aibrix")).await?;
        // A branch may move between two runs of an arm.
        let pinned = site.cluster.pinned_revision(revision);
        let wanted = pinned.as_deref().unwrap_or(revision);
        let commit = repository.fetch_revision(&settings.mirrors.aibrix_repository, wanted).await?;
        site.cluster.pin_revision(revision, &commit);
        anyhow::Ok((export(site, &repository, &commit, false).await?, commit))
    };
    let (fetched, commit) = match &case.source {
        Source::Version(version) if case.vke_dev => {
            let (tree, commit) = from_remote(version).await?;
            (Fetched::ReleaseAndTree(Release::download(site, version).await?, tree), Some(commit))
        }
        Source::Version(version) => {
            (Fetched::Release(Release::download(site, version).await?), release_commit(site, version).await)
        }
        Source::Commit(revision) => {
            let (tree, commit) = from_remote(claimed.unwrap_or(revision)).await?;
            (Fetched::Tree(tree), Some(commit))
        }
        Source::LocalPath(path) => {
            let repository = Repository::existing(&site.commands, path);
            let commit =
                repository.commit("HEAD").await.with_context(|| format!("{} has no commit", path.display()))?;
            let tree = export(site, &repository, &commit, true).await?;
            let first = site.cluster.pin_revision(&path.to_string_lossy(), &tree.identity);
            if first != tree.identity {
                let (path, now) = (path.display(), &tree.identity);
                site.cluster.warn(format!("{path} is now {now}, and earlier cases of this run measured {first}"));
            }
            (Fetched::Tree(tree), Some(commit))
        }
    };
    if let Some(claimed) = claimed {
        let commit = commit.as_deref().unwrap_or("unknown");
        ensure!(claimed == commit, "BENCHMARK_GATEWAY_COMMIT is {claimed}, but the case's source is at {commit}");
    }
    site.set_resolved_commit(commit);
    Ok(fetched)
}

async fn export(site: &Site, repository: &Repository<'_>, commit: &str, with_edits: bool) -> Result<Tree> {
    let folder = scratch(&site.cluster.settings.cache_dir())?;
    let release = repository.nearest_release(commit).await.unwrap_or("v0.0.0".into());
    let mut identity = format!("{}-{commit:.7}", files::slug(&release));
    if let Some(edits) = repository.export(commit, with_edits, folder.path()).await? {
        identity += &format!("-edited-{edits:.12}");
    }
    site.fact("aibrix.source", &identity);
    Ok(Tree { folder, identity })
}

/// Kept beside the release's files. A release runs without git, so not knowing it is only a warning.
async fn release_commit(site: &Site, version: &str) -> Option<String> {
    let settings = &site.cluster.settings;
    let path = settings.cache_dir().join("releases").join(version).join("commit");
    let look_up = async {
        if !path.exists() {
            files::write(&path, git::remote_tag(&site.commands, &settings.mirrors.aibrix_repository, version).await?)?;
        }
        files::read_text(&path, files::MIB)
    };
    let warn = |error: &_| site.cluster.warn(format!("the commit of {version} is not recorded: {error:#}"));
    look_up.await.inspect_err(warn).ok()
}

impl Release {
    async fn download(site: &Site, version: &str) -> Result<Self> {
        let settings = &site.cluster.settings;
        let folder = settings.cache_dir().join("releases");
        let part = async |part: &str| {
            let name = format!("aibrix-{part}-{version}.yaml");
            download::manifest(&settings.mirrors.aibrix_releases, version, &name, &folder).await
        };
        let (core, mut dependencies) = (Manifest::read(&part("core").await?)?, vec![part("dependency").await?]);
        // Since v0.7.0 they are a file of their own.
        if core.of_kind(CRD).all(|crd| !crd.name.ends_with(".aibrix.ai")) {
            dependencies.push(part("core-crds").await?);
        }
        site.fact("aibrix.source", version);
        Ok(Self { version: version.into(), dependencies, core })
    }

    /// The tag is the version's own, whatever the manifest says: the overlay that v0.6.0's is made from names v0.5.0.
    fn gateway_image(&self, case: &Aibrix) -> Result<String> {
        let gateways = self.core.of_kind("Deployment").filter(|found| found.name == GATEWAY);
        let mut containers = gateways.flat_map(|found| items(&found.body["spec"]["template"]["spec"]["containers"]));
        let container = containers.find(|container| container["name"] == GATEWAY_CONTAINER);
        let image = case.base_image.as_deref().or(container.and_then(|container| container["image"].as_str()));
        let image = image.with_context(|| format!("{} has no gateway", self.core.path.display()))?;
        let image = image.split('@').next().unwrap_or(image);
        let repository = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
        Ok(format!("{repository}:{}", self.version))
    }
}

impl Fetched {
    pub async fn gateway_image(&self, site: &Site, case: &Aibrix) -> Result<Image> {
        let settings = &site.cluster.settings;
        match (&settings.gateway_image, self) {
            (Some(image), _) => {
                if settings.gateway_commit.is_none() {
                    site.cluster.warn(format!(
                        "the gateway is {image}, which may not be of this case's source; \
                         BENCHMARK_GATEWAY_COMMIT can say what it was built from"
                    ));
                }
                Ok(Image { name: image.clone(), platform: None })
            }
            (None, Self::Release(release) | Self::ReleaseAndTree(release, _)) => {
                Ok(Image { name: release.gateway_image(case)?, platform: None })
            }
            (None, Self::Tree(tree)) => {
                let platform = platform::of_nodes(site).await?;
                Ok(Image { name: build(site, case, tree, &platform.architecture).await?, platform: Some(platform) })
            }
        }
    }
}

/// Builds with the source's own Dockerfile, unless the registry has the image.
async fn build(site: &Site, case: &Aibrix, tree: &Tree, architecture: &str) -> Result<String> {
    let (base, repository) =
        case.base_image.as_ref().zip(case.output_repository.as_ref()).context("no gateway.image")?;
    let image = format!("{repository}:{}-benchmark-{architecture}", tree.identity);
    let run = async |args: &[&str]| {
        let mut builder = Command::new(&site.cluster.settings.image_builder);
        site.commands.run(builder.args(args).current_dir(tree.folder.path())).await
    };
    if run(&["manifest", "inspect", "--", &image]).await.is_ok() {
        site.cluster.ui.note(&format!("the registry already has {image}"));
        return Ok(image);
    }
    let dockerfile =
        files::read_text(&tree.folder.path().join(DOCKERFILE), files::MIB).context("the source is not AIBrix's")?;
    if !dockerfile.contains("RUNTIME_IMAGE") {
        site.cluster.warn(format!("this source's {DOCKERFILE} chooses its own base, so {base} is not used"));
    }
    site.cluster.ui.phase(Phase::GatewayImage);
    site.cluster.ui.note(&format!("building and pushing {image}"));
    let base = format!("--build-arg=RUNTIME_IMAGE={base}");
    let platform = format!("--platform=linux/{architecture}");
    run(&["build", "--file", DOCKERFILE, &platform, &base, &format!("--tag={image}"), "."]).await?;
    run(&["push", "--", &image]).await?;
    Ok(image)
}
