//! Static builds of the native client and of the harness, for pods whose images do not hold them.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use brixbench_store::logs;
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::cluster::Cluster;

pub const ADVICE: &str = "Use an image that holds the client (`cargo xtask image` builds one), or set \
    BENCHMARK_CLIENT_BINARY to a static Linux build for the node's architecture, or use `kind: vllm-bench`.";

/// A static program, by the name of its package.
struct Program {
    name: &'static str,
    built: OnceCell<PathBuf>,
}

static CLIENT: Program = Program { name: "brixbench-client", built: OnceCell::const_new() };
static HARNESS: Program = Program { name: "brixbench", built: OnceCell::const_new() };

/// Only the last crate of a static build is compiled as such, so this one has to ask whether a loader was used.
fn is_static() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: the call only reads the auxiliary vector of this process.
    return unsafe { libc::getauxval(libc::AT_BASE) == 0 };
    #[cfg(not(target_os = "linux"))]
    false
}

/// Builds the program if a pod is likely to ask for it. Only the pod knows, so a failure is not yet an error.
pub async fn build_ahead(cluster: &Cluster, image: &str) {
    let is_at_hand = cluster.settings.client_binary.is_some() || is_static();
    if cfg!(target_os = "linux")
        && !is_at_hand
        && !image.contains("client")
        && let Err(error) = CLIENT.built(cluster).await
    {
        cluster.ui.note(&format!("the image must hold the client, since {error:#}"));
    }
}

pub async fn build_harness_ahead(cluster: &Cluster) -> Result<()> {
    if cluster.settings.harness_binary.is_none() && !is_static() {
        HARNESS.built(cluster).await.context("--detach needs a static brixbench, such as that of the wheel")?;
    }
    Ok(())
}

/// `architecture` is the node's, as `uname -m` gives it.
pub async fn find(cluster: &Cluster, architecture: &str) -> Result<Vec<u8>> {
    CLIENT.read(cluster, cluster.settings.client_binary.as_ref(), architecture).await
}

pub async fn harness(cluster: &Cluster, architecture: &str) -> Result<Vec<u8>> {
    let found = HARNESS.read(cluster, cluster.settings.harness_binary.as_ref(), architecture).await;
    found.context("set BENCHMARK_HARNESS_BINARY to a static Linux build of brixbench for the node")
}

impl Program {
    async fn built(&self, cluster: &Cluster) -> Result<&PathBuf> {
        self.built.get_or_try_init(|| build(cluster, self.name)).await
    }

    /// A static harness is also its own client.
    async fn read(&self, cluster: &Cluster, given: Option<&PathBuf>, architecture: &str) -> Result<Vec<u8>> {
        let path = match given {
            Some(path) => path.clone(),
            None => {
                let (os, ours) = (std::env::consts::OS, std::env::consts::ARCH);
                let fits = os == "linux" && ours == architecture;
                ensure!(fits, "the pod runs on Linux {architecture}, and this is {os} {ours}");
                if is_static() { std::env::current_exe()? } else { self.built(cluster).await?.clone() }
            }
        };
        std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

/// Builds from the source that this executable came from: the checkout, or cargo's copy of the git repository.
async fn build(cluster: &Cluster, name: &str) -> Result<PathBuf> {
    let source =
        Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).filter(|root| root.join("Cargo.lock").exists());
    let source = source.context("this brixbench is not a static build, and its source is gone")?;
    let in_checkout = source.canonicalize().ok() == cluster.settings.root.canonicalize().ok();
    let target = if in_checkout { source.join("target/client") } else { cluster.settings.cache_dir().join("client") };
    let program = target.join("release").join(name);
    if !program.exists() {
        cluster.ui.note(&format!("building a static {name} with cargo, which takes a few minutes the first time"));
    }
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["rustc", "--quiet", "--release", "--locked", "-p", name, "--bin", name]);
    cargo.arg("--target-dir").arg(&target).args(["--", "-C", "target-feature=+crt-static"]);
    // `cargo test` describes its own package in these, and build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(source).stdin(Stdio::null()).kill_on_drop(true);
    let output = cargo.output().await.context("cannot start cargo")?;
    let said = logs::last_lines(&output.stderr);
    ensure!(output.status.success(), "cargo cannot build it:{said}");
    Ok(program)
}
