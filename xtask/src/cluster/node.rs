//! What the cluster takes from the host: one process tree, one interface and a cgroup in each hierarchy.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::workspace::{self, Run};

const RECORD: &str = "node.json";

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    UntilDown,
    /// The kernel ends it with the thread that started it, so that Ctrl-C or a CI time-out leaves nothing running.
    ThisThread,
}

#[derive(Serialize, Deserialize)]
pub struct Node {
    /// Of the `unshare` above every daemon and pod.
    pid: u32,
    /// Tells it from a later process of the same id.
    started: Option<String>,
    interface: String,
    cgroups: Vec<PathBuf>,
}

impl Node {
    pub fn load(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()
    }

    pub fn start(folder: &Path, kubernetes: &Path, runtime: &Path, lifetime: Lifetime) -> Result<Self> {
        let mut node = Self { pid: 0, started: None, interface: claim_link()?, cgroups: Vec::new() };
        let mut script = Command::new("setpriv");
        script.args(["--pdeathsig", if lifetime == Lifetime::ThisThread { "KILL" } else { "clear" }, "bash"]);
        script.arg(workspace::root().join("xtask/scripts/node.sh")).arg("enter");
        script.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("NODE_NAME", super::NODE_NAME);
        script.env("STATE", folder).env("KUBERNETES", kubernetes).env("RUNTIME", runtime);
        script.env("NODE_IP", node.address());
        match node.spawn(script, folder) {
            Ok(()) => Ok(node),
            Err(error) => {
                ip(&["link", "delete", &node.interface]).ok();
                node.remove(folder).and(Err(error))
            }
        }
    }

    fn spawn(&mut self, mut script: Command, folder: &Path) -> Result<()> {
        self.cgroups = make_cgroups(&format!("{}-{}", self.interface, std::process::id()))?;
        let log = File::create(folder.join("node.log"))?;
        script.args(&self.cgroups).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        self.pid = script.current_dir("/").spawn().context("cannot start setpriv, of util-linux")?.id();
        self.started = start_time(self.pid);
        fs::write(folder.join(RECORD), serde_json::to_vec_pretty(self)?)?;

        let ours = fs::read_link("/proc/self/ns/net")?;
        super::wait_for(self, "its namespaces", || {
            ensure!(fs::read_link(format!("/proc/{}/ns/net", self.pid))? != ours, "it shares the host's network");
            Ok(())
        })
        .with_context(|| format!("see {}", folder.join("node.log").display()))?;
        ip(&["address", "add", &format!("{}.1/30", network(&self.interface)), "dev", &self.interface])?;
        ip(&["link", "set", &self.interface, "up"])?;
        ip(&["link", "set", &format!("{}p", self.interface), "netns", &self.pid.to_string(), "name", "eth0"]).map(drop)
    }

    pub fn address(&self) -> String {
        format!("{}.2", network(&self.interface))
    }

    pub fn is_alive(&self) -> bool {
        self.started.is_some() && self.started == start_time(self.pid)
    }

    pub fn containerd_socket(&self) -> PathBuf {
        format!("/proc/{}/root/run/containerd/containerd.sock", self.pid).into()
    }

    /// Ends everything and waits until the host has it back. The logs stay.
    pub fn remove(self, folder: &Path) -> Result<()> {
        // A dead node's interface went with it, and the name may be another checkout's by now.
        if let Some(pid) = i32::try_from(self.pid).ok().and_then(Pid::from_raw).filter(|_| self.is_alive()) {
            ip(&["link", "delete", &self.interface]).ok();
            kill_process(pid, Signal::KILL)?;
        }
        let deadline = Instant::now() + Duration::from_secs(60);
        for cgroup in self.cgroups.iter().filter(|cgroup| cgroup.exists()) {
            while let Err(error) = remove_cgroup(cgroup) {
                ensure!(Instant::now() < deadline, "cannot remove {}: {error}", cgroup.display());
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        for file in [RECORD, "kubeconfig"] {
            fs::remove_file(folder.join(file)).ok();
        }
        Ok(())
    }
}

fn ip(args: &[&str]) -> Result<String> {
    Command::new("ip").args(args).read()
}

/// The first three bytes of an interface's /30, in the range that RFC 2544 keeps for benchmarks.
fn network(interface: &str) -> String {
    format!("198.18.{}", interface.trim_start_matches(char::is_alphabetic))
}

/// Makes a veth pair for a free network. The kernel refuses a name twice, which settles a race between two checkouts.
fn claim_link() -> Result<String> {
    let mut refusal = anyhow::anyhow!("the host has routes for all of 198.18.0.0/20");
    for slot in 0..16 {
        let name = format!("brixbench{slot}");
        let routes = ip(&["-4", "route", "show", "match", &format!("{}.2", network(&name))])?;
        if routes.lines().all(|route| route.starts_with("default")) {
            match ip(&["link", "add", &name, "type", "veth", "peer", "name", &format!("{name}p")]) {
                Ok(_) => return Ok(name),
                Err(error) => refusal = error,
            }
        }
    }
    Err(refusal.context("cannot make a network interface for the cluster"))
}

/// A child of our own cgroup in each version 1 hierarchy. The node sees it as the root, so its kubelet never meets
/// another's pods, and the limits on the caller hold for its pods too.
fn make_cgroups(name: &str) -> Result<Vec<PathBuf>> {
    let mut made = Vec::new();
    if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        // Version 2 lends no controller to the children of a group that has processes, as ours does.
        return Ok(made);
    }
    for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
        let [_, controllers, ours] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let hierarchy = if controllers.is_empty() { "unified" } else { controllers.trim_start_matches("name=") };
        let parent = Path::new("/sys/fs/cgroup").join(hierarchy).join(ours.trim_start_matches('/'));
        if !parent.exists() {
            continue;
        }
        let cgroup = parent.join(name);
        fs::create_dir(&cgroup).with_context(|| format!("cannot make {}", cgroup.display()))?;
        for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| parent.join(file).exists()) {
            fs::write(cgroup.join(file), fs::read(parent.join(file))?)?;
        }
        if cgroup.join("cpu.shares").exists() {
            // By default the whole cluster would weigh as much as one thread of a compiler beside it.
            fs::write(cgroup.join("cpu.shares"), "4096")?;
        }
        made.push(cgroup);
    }
    Ok(made)
}

fn remove_cgroup(cgroup: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_cgroup(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup)
}

/// When a living process started, in clock ticks since boot.
fn start_time(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    fields.nth(18).map(String::from)
}
