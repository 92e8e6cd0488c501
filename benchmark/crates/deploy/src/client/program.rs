//! The native client's program, for a pod whose image does not hold it.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use brixbench_store::logs;
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::cluster::Cluster;

pub const ADVICE: &str = "Use an image that holds the client (`cargo xtask image` builds one), or set \
    BENCHMARK_CLIENT_BINARY to a static Linux build for the node's architecture, or use `kind: vllm-bench`.";

static BUILT: OnceCell<PathBuf> = OnceCell::const_new();

/// Builds the program if a pod is likely to ask for it. Only the pod knows, so a failure is not yet an error.
pub async fn build_ahead(cluster: &Cluster, image: &str) {
    let is_at_hand = cluster.settings.client_binary.is_some() || cfg!(target_feature = "crt-static");
    if cfg!(target_os = "linux")
        && !is_at_hand
        && !image.contains("client")
        && let Err(error) = BUILT.get_or_try_init(|| build(cluster)).await
    {
        cluster.ui.note(&format!("the image must hold the client, since {error:#}"));
    }
}

/// `architecture` is the node's, as `uname -m` gives it.
pub async fn find(cluster: &Cluster, architecture: &str) -> Result<Vec<u8>> {
    let path = match &cluster.settings.client_binary {
        Some(path) => path.clone(),
        None => {
            let (os, ours) = (std::env::consts::OS, std::env::consts::ARCH);
            let fits = os == "linux" && ours == architecture;
            ensure!(fits, "the pod runs on Linux {architecture}, and this is {os} {ours}");
            if cfg!(target_feature = "crt-static") {
                std::env::current_exe()?
            } else {
                BUILT.get_or_try_init(|| build(cluster)).await?.clone()
            }
        }
    };
    std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

/// Builds from the source that this executable came from: the checkout, or cargo's copy of the git repository.
async fn build(cluster: &Cluster) -> Result<PathBuf> {
    let source =
        Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).filter(|root| root.join("Cargo.lock").exists());
    let source = source.context("this brixbench is not a static build, and its source is gone")?;
    let in_checkout = source.canonicalize().ok() == cluster.settings.root.canonicalize().ok();
    let target = if in_checkout { source.join("target/client") } else { cluster.settings.cache_dir().join("client") };
    let program = target.join("release/brixbench-client");
    if !program.exists() {
        cluster.ui.note("building the static client with cargo, which takes a few minutes the first time");
    }
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["rustc", "--quiet", "--release", "--locked", "-p", "brixbench-client", "--bin", "brixbench-client"]);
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
