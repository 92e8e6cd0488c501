//! The GPUs of this machine, as NVML reports them, and which of them local servers use.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;

use anyhow::{Context, Result};
use brixbench_model::{Gpu, GpuSample};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::{HOLDS_A_MODEL_MIB, Observation, TIMEOUT};

/// The first call initializes every GPU, which can take seconds.
const START_TIMEOUT_FACTOR: u32 = 10;

/// A running copy of `nvml.py`.
pub struct Nvml {
    _child: Child,
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    /// The answer to a question that timed out may still come.
    unanswered: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Device {
    pub gpu: Gpu,
    pub sample: GpuSample,
    /// These are the compute processes. In a container they may be the host's ids, or none.
    pub pids: BTreeSet<u32>,
}

impl Nvml {
    pub fn command() -> Command {
        let mut command = Command::new("python3");
        command.args(["-I", "-S", "-c", include_str!("nvml.py")]);
        command
    }

    /// Also gives a first reading of every GPU. It fails on a machine without NVIDIA's driver or without Python.
    pub async fn start(mut command: Command) -> Result<(Self, Vec<Device>)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).kill_on_drop(true);
        let mut child = command.spawn().context("cannot start python3")?;
        let (questions, answers) = child.stdin.take().zip(child.stdout.take()).context("python3 has no pipes")?;
        let mut nvml = Self { _child: child, questions, answers: BufReader::new(answers).lines(), unanswered: 0 };
        let devices = timeout(TIMEOUT * START_TIMEOUT_FACTOR, nvml.read(&[])).await??;
        Ok((nvml, devices))
    }

    /// Reads the GPUs with these ids, or all if there is none.
    pub async fn read(&mut self, ids: &[&str]) -> Result<Vec<Device>> {
        self.questions.write_all(format!("{}\n", ids.join(" ")).as_bytes()).await?;
        self.unanswered += 1;
        loop {
            let answer = self.answers.next_line().await?.context("NVML does not answer")?;
            self.unanswered -= 1;
            if self.unanswered == 0 {
                return Ok(serde_json::from_str(&answer)?);
            }
        }
    }
}

/// The GPUs that local servers use, by their ids.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalGpus(pub BTreeMap<String, Holders>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holders {
    /// It is empty where the GPU's processes cannot be matched with the servers.
    pub servers: BTreeSet<String>,
    pub pids: BTreeSet<u32>,
}

impl LocalGpus {
    /// `server_of` names the server from which a process descends. Where NVML's process ids are not this namespace's,
    /// the servers' GPUs are those whose memory filled since `before` they were started.
    pub fn find(now: &[Device], before: Option<&[Device]>, server_of: impl Fn(u32) -> Option<String>) -> Self {
        let by_process = now.iter().filter_map(|device| {
            let own = device.pids.iter().filter_map(|pid| Some((server_of(*pid)?, *pid)));
            let (servers, pids): (BTreeSet<_>, _) = own.unzip();
            (!servers.is_empty()).then(|| (device.gpu.id.clone(), Holders { servers, pids }))
        });
        let by_memory = now.iter().filter_map(|device| {
            let earlier = before?.iter().find(|earlier| earlier.gpu.id == device.gpu.id)?;
            let has_filled = device.sample.memory_used_mib? - earlier.sample.memory_used_mib? >= HOLDS_A_MODEL_MIB;
            has_filled
                .then(|| (device.gpu.id.clone(), Holders { pids: &device.pids - &earlier.pids, ..Holders::default() }))
        });
        let found: BTreeMap<_, _> = by_process.collect();
        Self(if found.is_empty() { by_memory.collect() } else { found })
    }

    pub(super) fn observe(&self, device: Device, server_of: impl Fn(u32) -> Option<String>) -> Option<Observation> {
        let Holders { servers, pids } = self.0.get(&device.gpu.id)?;
        // A server may start further processes during the load.
        let others = device.pids.difference(pids).filter(|pid| server_of(**pid).is_none()).count();
        let sample = GpuSample { other_users: Some(others as u32), ..device.sample };
        Some(Observation { gpu: device.gpu, engines: servers.iter().cloned().collect(), sample })
    }
}

/// Whether NVML's process ids, which are those of the machine's first namespace, are the ones that we see.
pub fn sees_our_process_ids() -> bool {
    // Linux gives that namespace a fixed number.
    std::fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link.as_os_str() == "pid:[4026531836]")
}

/// Names the server from which a process descends, given the process ids of the servers' supervisors.
pub fn server_of(pid: u32, supervisors: &BTreeMap<u32, String>) -> Option<String> {
    let parent = |pid: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(Some(pid), parent).find_map(|ancestor| supervisors.get(&ancestor).cloned())
}
