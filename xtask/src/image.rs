//! Container images without Docker, and `cargo xtask image`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::workspace::{self, Artifacts, Run};

/// Where images hold the client.
const CLIENT_PATH: &str = "usr/local/bin/brixbench-client";
/// The client image's name on the one-node cluster.
pub const CLIENT_TAG: &str = "brixbench.local/client:dev";
/// The flags with which rustc links a static program.
pub const STATIC: [&str; 2] = ["-C", "target-feature=+crt-static"];

#[derive(clap::Args)]
pub struct Args {
    /// The image's name
    #[arg(long, default_value = CLIENT_TAG)]
    tag: String,
    /// The archive to write [default: target/brixbench-client.tar]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(Args { tag, out }: Args) -> Result<ExitCode> {
    let has_tag = tag.rsplit('/').next().and_then(|name| name.split_once(':')).is_some_and(|(_, tag)| !tag.is_empty());
    ensure!(has_tag && !tag.contains([' ', '@']), "--tag {tag:?} is not of the form REPOSITORY:TAG");
    let out = out.unwrap_or_else(|| workspace::root().join("target/brixbench-client.tar"));
    let layer = client_layer(&static_client()?)?;
    fs::write(&out, client_image(&tag, &layer).archive()?)
        .with_context(|| format!("cannot write {}", out.display()))?;
    let out = out.display();
    println!("Wrote {tag} to {out}. Bring it to the cluster with one of:");
    println!("  crane push {out} {tag}");
    println!("  docker load --input {out} && docker push {tag}");
    println!("  kind load image-archive {out}");
    println!("  ctr --namespace k8s.io images import {out}    (on each node)");
    println!("Then name it as the `image` of a workload of `kind: native`.");
    Ok(ExitCode::SUCCESS)
}

pub fn client_image<'a>(tag: &'a str, client: &'a Layer) -> Image<'a> {
    Image { tags: vec![tag], layers: vec![client], entrypoint: &["brixbench-client"], command: &["--help"] }
}

/// `BENCHMARK_CLIENT_BINARY`, or else the very build that the harness makes.
pub fn static_client() -> Result<PathBuf> {
    given_client().unwrap_or_else(|| static_release("brixbench-client"))
}

/// `BENCHMARK_CLIENT_BINARY`, or else a static client that is linked from the libraries of the tests' own build.
pub fn static_debug_client(tests: &Artifacts) -> Result<PathBuf> {
    given_client().unwrap_or_else(|| link_statically(tests, "brixbench_client", "benchmark/crates/client/src/main.rs"))
}

pub fn static_debug_harness(tests: &Artifacts) -> Result<PathBuf> {
    link_statically(tests, "brixbench", "benchmark/src/main.rs")
}

/// Cargo passes a flag to one binary only when it builds that package alone. That resolves other features and so
/// compiles every dependency again, which is why this calls rustc itself.
fn link_statically(tests: &Artifacts, name: &str, main: &str) -> Result<PathBuf> {
    let library = tests.library(name)?;
    let folder = library.parent().context("the library is in no folder")?;
    let program = folder.with_file_name(format!("{}-static", name.replace('_', "-")));
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.current_dir(workspace::root()).args([main, "--edition=2024"]);
    rustc.args(STATIC).args(["-C", "strip=symbols", "-L"]).arg(folder).arg("-o").arg(&program);
    rustc.arg(format!("--extern={name}={}", library.display())).read()?;
    Ok(program)
}

fn given_client() -> Option<Result<PathBuf>> {
    let path = env::var_os("BENCHMARK_CLIENT_BINARY").filter(|path| !path.is_empty())?;
    Some(fs::canonicalize(&path).with_context(|| format!("BENCHMARK_CLIENT_BINARY={}", path.display())))
}

/// A static release build of the binary that is named like its package.
pub fn static_release(name: &str) -> Result<PathBuf> {
    ensure!(cfg!(target_os = "linux"), "a static Linux build needs a Linux host");
    let build = ["rustc", "--release", "--locked", "-p", name, "--bin", name, "--target-dir", "target/client"];
    workspace::build(&build, &STATIC)?.executable(name)
}

pub fn client_layer(client: &Path) -> Result<Layer> {
    let mut files = ca_bundle()?;
    files.copy(CLIENT_PATH, 0o755, client)?;
    files.finish()
}

/// The whole program also serves as the client.
pub fn harness_layer(harness: &Path) -> Result<Layer> {
    let mut files = ca_bundle()?;
    files.copy("usr/local/bin/brixbench", 0o755, harness)?;
    files.link(CLIENT_PATH, "brixbench")?;
    files.finish()
}

fn ca_bundle() -> Result<Files> {
    let bundle = env::var_os("SSL_CERT_FILE").map(PathBuf::from).into_iter();
    let bundle = bundle
        .chain(["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"].map(PathBuf::from))
        .find(|path| path.is_file())
        .context("this host has no CA bundle to copy into the image; name one in SSL_CERT_FILE")?;
    let mut files = Files::default();
    files.copy("etc/ssl/certs/ca-certificates.crt", 0o644, &bundle)?;
    Ok(files)
}

/// A layer being written. Times and owners are fixed, so equal contents have equal digests.
pub struct Files {
    tar: Builder<Vec<u8>>,
    folders: BTreeSet<PathBuf>,
}

impl Default for Files {
    fn default() -> Self {
        Self { tar: Builder::new(Vec::new()), folders: BTreeSet::new() }
    }
}

impl Files {
    pub fn copy(&mut self, path: &str, mode: u32, source: &Path) -> Result<()> {
        self.write(path, mode, &fs::read(source).with_context(|| format!("cannot read {}", source.display()))?)
    }

    pub fn write(&mut self, path: &str, mode: u32, contents: &[u8]) -> Result<()> {
        self.parents(path)?;
        Ok(self.tar.append_data(&mut header(EntryType::Regular, mode, contents.len()), path, contents)?)
    }

    pub fn link(&mut self, path: &str, target: &str) -> Result<()> {
        self.parents(path)?;
        Ok(self.tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?)
    }

    /// Adds a `/tmp` that every user can write to.
    pub fn finish(mut self) -> Result<Layer> {
        self.tar.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp", io::empty())?;
        let tar = self.tar.into_inner()?;
        Ok(Layer { digest: hex::encode(Sha256::digest(&tar)), tar })
    }

    fn parents(&mut self, path: &str) -> Result<()> {
        let parents: Vec<_> = Path::new(path).ancestors().skip(1).filter(|folder| *folder != Path::new("")).collect();
        for folder in parents.into_iter().rev() {
            if self.folders.insert(folder.into()) {
                self.tar.append_data(&mut header(EntryType::Directory, 0o755, 0), folder, io::empty())?;
            }
        }
        Ok(())
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

pub struct Layer {
    tar: Vec<u8>,
    digest: String,
}

pub struct Image<'a> {
    pub tags: Vec<&'a str>,
    pub layers: Vec<&'a Layer>,
    pub entrypoint: &'a [&'a str],
    pub command: &'a [&'a str],
}

impl Image<'_> {
    /// Changes whenever the archive would.
    pub fn identity(&self) -> String {
        hex::encode(Sha256::digest(format!("{:?}{}", self.tags, self.config())))
    }

    /// Gives an OCI image layout in a tar archive. It also has the `manifest.json` of `docker save`, for older tools.
    pub fn archive(&self) -> Result<Vec<u8>> {
        let digest = |blob: &[u8]| hex::encode(Sha256::digest(blob));
        let path = |digest: &str| format!("blobs/sha256/{digest}");
        let describe = |kind: &str, digest: &str, size: usize| json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{digest}"), "size": size});
        let config = self.config().into_bytes();
        let manifest = serde_json::to_vec(&json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": describe("config.v1+json", &digest(&config), config.len()),
            "layers": Vec::from_iter(self.layers.iter().map(|it| describe("layer.v1.tar", &it.digest, it.tar.len()))),
        }))?;
        let named = |tag: &&str| {
            let mut entry = describe("manifest.v1+json", &digest(&manifest), manifest.len());
            entry["annotations"] = json!({"io.containerd.image.name": tag, "org.opencontainers.image.ref.name": tag});
            entry
        };
        let index =
            serde_json::to_vec(&json!({"schemaVersion": 2, "manifests": Vec::from_iter(self.tags.iter().map(named))}))?;
        let layers: Vec<_> = self.layers.iter().map(|layer| path(&layer.digest)).collect();
        let for_docker =
            serde_json::to_vec(&json!([{"Config": path(&digest(&config)), "RepoTags": self.tags, "Layers": layers}]))?;

        let documents: [(String, &[u8]); 5] = [
            ("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#),
            ("index.json".into(), &index),
            ("manifest.json".into(), &for_docker),
            (path(&digest(&config)), &config),
            (path(&digest(&manifest)), &manifest),
        ];
        let layers = layers.into_iter().zip(self.layers.iter().map(|layer| &layer.tar[..]));
        let mut archive = Builder::new(Vec::new());
        for (name, contents) in documents.into_iter().chain(layers) {
            archive.append_data(&mut header(EntryType::Regular, 0o644, contents.len()), name, contents)?;
        }
        Ok(archive.into_inner()?)
    }

    fn config(&self) -> String {
        let architecture = match env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let layers: Vec<_> = self.layers.iter().map(|layer| format!("sha256:{}", layer.digest)).collect();
        json!({
            "architecture": architecture,
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Entrypoint": self.entrypoint, "Cmd": self.command},
            "rootfs": {"type": "layers", "diff_ids": layers},
        })
        .to_string()
    }
}
