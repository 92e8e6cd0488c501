//! Starting programs on one core, and what they used.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::Load;
use crate::workspace::Run;

#[derive(Clone, Copy)]
pub struct Cores {
    pub client: usize,
    pub server: usize,
}

pub struct Usage {
    pub cpu: Duration,
    /// Its part of `cpu`.
    pub kernel: Duration,
    pub peak_kib: u64,
}

/// Ends its process when dropped.
pub struct Running(pub Child);

pub struct Simulator {
    pub port: u16,
    _process: Running,
}

impl Cores {
    /// Also raises the file limit, which the floor and a peer inherit.
    pub fn pick() -> Result<Self> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
        let (client, server) = cores.next().zip(cores.next()).context("this benchmark needs two cores")?;
        Ok(Self { client, server })
    }

    /// Runs a client to its end. It must succeed, so ours must find its own result valid.
    pub fn measure(self, command: &mut Command) -> Result<Usage> {
        let mut log = tempfile::tempfile()?;
        let child = spawn(self.client, command.stdout(log.try_clone()?).stderr(log.try_clone()?))?;
        // SAFETY: zero is valid for a struct of integers.
        let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
        // SAFETY: both pointers are to live locals, and nothing else waits for this child.
        let waited = unsafe { libc::wait4(child.id().cast_signed(), &raw mut status, 0, &raw mut usage) };
        ensure!(waited > 0, io::Error::last_os_error());
        let mut output = String::new();
        log.rewind().and_then(|()| log.read_to_string(&mut output))?;
        ensure!(status == 0, "{} failed:\n{output}", command.get_program().display());
        let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let kernel = time(usage.ru_stime);
        Ok(Usage { cpu: time(usage.ru_utime) + kernel, kernel, peak_kib: usage.ru_maxrss as u64 })
    }
}

/// Does `work` on a thread that is pinned to `core`. A process that it starts stays on that core too.
pub fn pinned<T: Send>(core: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pin_and_work = || {
        let mut cores = CpuSet::new();
        cores.set(core);
        sched_setaffinity(None, &cores)?;
        work()
    };
    thread::scope(|scope| scope.spawn(pin_and_work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub fn spawn(core: usize, command: &mut Command) -> Result<Child> {
    pinned(core, || command.spawn().with_context(|| format!("cannot start {}", command.get_program().display())))
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Simulator {
    pub fn start(program: &Path, cores: Cores, load: Load) -> Result<Self> {
        let flags = format!("sim --port 0 --idle-exit 5m --ttft-ms {} --itl-ms {}", load.ttft_ms, load.itl_ms);
        let mut command = Command::new(program);
        let folder = tempfile::tempdir()?;
        command.args(flags.split(' '));
        if load.is_https {
            let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout -";
            let pem = folder.path().join("tls.pem");
            std::fs::write(&pem, Command::new("openssl").args(request.split(' ')).read()?)?;
            command.arg("--tls").arg(pem);
        }
        let mut process = Running(spawn(cores.server, command.stdout(Stdio::piped()))?);
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let port = line.trim().rsplit(':').next().and_then(|port| port.parse().ok());
        Ok(Self { port: port.context("the simulator did not start")?, _process: process })
    }
}
