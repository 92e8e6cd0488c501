//! `cargo xtask cluster`: a real one-node Kubernetes, sealed in namespaces of its own.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::node::Node;
use crate::workspace::{self, Run};
use crate::{image, install};

mod images;
mod node;

pub use images::Images;
pub use node::Lifetime;

const NODE_NAME: &str = "brixbench-node";
const PRETENDED_GPUS: &str = "16";

#[derive(clap::Subcommand)]
pub enum Action {
    /// Start it, or load changed images into the one that runs
    Up,
    /// Stop it, and remove its processes, mounts, interfaces and cgroups
    Down,
    /// Kill the API server and start it again, for fault tests; returns once it is ready
    RestartApi {
        /// How long it stays away
        #[arg(long, default_value_t = 3)]
        seconds: u8,
    },
}

pub fn run(action: Action) -> Result<ExitCode> {
    let cluster = Cluster::of_checkout();
    match action {
        Action::Up => {
            cluster.up(Lifetime::UntilDown, &Images::build(&image::static_client()?)?, &[])?;
            eprintln!("The cluster is up. To use it, with kubectl and helm:");
            println!("export KUBECONFIG={}", workspace::shell_word(cluster.kubeconfig()));
            println!("export PATH={}:\"$PATH\"", workspace::shell_word(install::kubernetes()?));
        }
        Action::Down => {
            // An interrupted run of the end-to-end tests leaves the empty cgroups of its lanes.
            for lane in Cluster::of_earlier_lanes() {
                lane.down()?;
            }
            eprintln!("{}", if cluster.down()? { "The cluster is down." } else { "This checkout runs no cluster." });
        }
        Action::RestartApi { seconds } => cluster.restart_api(seconds)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A cluster of this checkout, whether it runs or not.
pub struct Cluster {
    folder: PathBuf,
}

impl Cluster {
    pub fn of_checkout() -> Self {
        Self { folder: workspace::root().join(".tmp/cluster") }
    }

    /// A further one, for a lane of the end-to-end tests.
    pub fn of_lane(number: usize) -> Self {
        Self { folder: workspace::root().join(format!(".tmp/cluster-{number}")) }
    }

    fn of_earlier_lanes() -> impl Iterator<Item = Self> {
        let entries = workspace::root().join(".tmp").read_dir().into_iter().flatten().flatten();
        let lanes = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("cluster-"));
        lanes.map(|entry| Self { folder: entry.path() }).filter(|lane| lane.folder.is_dir() && !lane.is_up())
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    pub fn is_up(&self) -> bool {
        Node::load(&self.folder).is_some_and(|node| node.is_alive())
    }

    /// `archives` are images to load besides the project's own.
    pub fn up(&self, lifetime: Lifetime, images: &Images, archives: &[PathBuf]) -> Result<()> {
        ensure!(cfg!(target_os = "linux") && rustix::process::geteuid().is_root(), "the cluster needs root on Linux");
        let _lock = self.lock()?;
        let (kubernetes, runtime) = (install::kubernetes()?, install::runtime()?);
        if let Some(node) = Node::load(&self.folder) {
            if node.is_alive() {
                images.load(&node, &self.folder)?;
                return images.import(&node, archives);
            }
            node.remove(&self.folder)?;
        }

        let began = Instant::now();
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder)?;
        }
        // It holds the cluster's keys, and whoever has those can run anything as root.
        DirBuilder::new().mode(0o700).create(&self.folder)?;
        let node = Node::start(&self.folder, &kubernetes, &runtime, lifetime)?;
        if let Err(error) = self.finish_starting(&node, images).and_then(|()| images.import(&node, archives)) {
            node.remove(&self.folder)?;
            return Err(error.context(format!("the cluster did not start; its logs are in {}", self.folder.display())));
        }
        eprintln!("started Kubernetes in {:.0} s", began.elapsed().as_secs_f64());
        Ok(())
    }

    /// Says whether there was one to remove.
    pub fn down(&self) -> Result<bool> {
        let _lock = self.lock()?;
        Node::load(&self.folder).map_or(Ok(false), |node| node.remove(&self.folder).map(|()| true))
    }

    fn restart_api(&self, seconds: u8) -> Result<()> {
        let node = Node::load(&self.folder).filter(Node::is_alive).context("this checkout runs no cluster")?;
        let stopped = self.folder.join("api-stopped");
        fs::remove_file(&stopped).ok();
        fs::write(self.folder.join("restart-api"), format!("{seconds}\n"))?;
        wait_for(&node, "the API server to stop", || Ok(fs::metadata(&stopped)?))?;
        wait_for(&node, "the API server", || self.kubectl(&["get", "--raw", "/readyz"]))
    }

    fn finish_starting(&self, node: &Node, images: &Images) -> Result<()> {
        wait_for(node, "containerd", || Ok(fs::metadata(node.containerd_socket())?))?;
        images.load(node, &self.folder)?;
        wait_for(node, "the node to register", || self.kubectl(&["get", "node", NODE_NAME]))?;
        let gpus = json!({"nvidia.com/gpu": PRETENDED_GPUS});
        let patch = json!({"status": {"capacity": gpus, "allocatable": gpus}}).to_string();
        self.kubectl(&["patch", "node", NODE_NAME, "--subresource=status", "--patch", &patch])?;
        self.kubectl(&["wait", "node", NODE_NAME, "--for=condition=Ready", "--timeout=120s"])?;
        // Pods are refused until this account exists, and not scheduled until the node has lost its first taint.
        wait_for(node, "the controllers", || self.kubectl(&["get", "serviceaccount", "default"]))?;
        wait_for(node, "the node to take pods", || {
            let taints = self.kubectl(&["get", "node", NODE_NAME, "--output=jsonpath={.spec.taints}"])?;
            ensure!(taints.is_empty(), "it is tainted: {taints}");
            Ok(())
        })
    }

    fn kubectl(&self, args: &[&str]) -> Result<String> {
        let mut kubectl = Command::new(install::kubernetes()?.join("kubectl"));
        kubectl.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.folder.join("kubectl-cache"));
        kubectl.args(args).read()
    }

    fn lock(&self) -> Result<File> {
        fs::create_dir_all(workspace::root().join(".tmp"))?;
        let file = File::create(self.folder.with_extension("lock"))?;
        file.lock()?;
        Ok(file)
    }
}

/// Tries until `attempt` succeeds, and gives up at once when the node has died.
fn wait_for<T>(node: &Node, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(180);
    loop {
        let Err(error) = attempt() else { return Ok(()) };
        ensure!(node.is_alive(), "the node exited while waiting for {what}");
        if Instant::now() > deadline {
            return Err(error.context(format!("gave up waiting for {what}")));
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}
