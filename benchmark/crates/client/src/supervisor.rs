//! The parent of a local server. It lives exactly as long as any of the server's descendants, and ends them all together.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

#[derive(clap::Args)]
pub struct SupervisorArgs {
    /// The server ends when nobody holds a lock on this file any more
    #[arg(long)]
    owner: Option<PathBuf>,
    /// Seconds between SIGTERM and SIGKILL
    #[arg(long)]
    grace: f64,
    /// A variable that is meant for the supervisor alone
    #[arg(long)]
    unset: Option<OsString>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// The server's own process, among the supervisor's children.
struct Server {
    pid: Pid,
    ending: Option<ExitStatus>,
}

/// It must lead its own process group. It ends as the server's own process did.
///
/// A drill sends it SIGUSR1 to kill all of the server at once, and SIGUSR2 to pass SIGTERM to the server's own process
/// alone, as a container runtime does.
pub fn run(args: SupervisorArgs) -> Result<ExitCode> {
    // Descendants that lose their parents then become our children, even those that have left the group.
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _inside = runtime.enter();
    let (mut terminate, mut child_ended) = (signal(SignalKind::terminate())?, signal(SignalKind::child())?);
    let (mut kill, mut ask) = (signal(SignalKind::user_defined1())?, signal(SignalKind::user_defined2())?);
    let (release, mut released) = oneshot::channel();
    if let Some(owner) = args.owner.as_ref().map(File::open).transpose()? {
        std::thread::spawn(move || release.send(owner.lock_shared().is_ok()));
    }

    let mut command = Command::new(&args.command[0]);
    args.unset.iter().for_each(|name| _ = command.env_remove(name));
    let child = command.args(&args.command[1..]).spawn();
    let child = child.with_context(|| format!("cannot start `{}`", args.command[0].display()))?;
    let mut server = Server { pid: Pid::from_child(&child), ending: None };

    let mut grace = Duration::try_from_secs_f64(args.grace)?;
    let group_was_told = runtime.block_on(async {
        while server.reap() && server.ending.is_none() {
            tokio::select! {
                _ = terminate.recv() => return true,
                _ = &mut released, if args.owner.is_some() => break,
                _ = kill.recv() => {
                    grace = Duration::ZERO;
                    break;
                },
                _ = ask.recv() => process::kill_process(server.pid, Signal::TERM).unwrap_or_default(),
                _ = child_ended.recv() => {}
            }
        }
        false
    });
    server.end_all(group_was_told, grace);

    let ending = server.ending.context("the server's process was lost")?;
    // A shell gives the same code for a signal.
    Ok(ExitCode::from(ending.code().or(ending.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

impl Server {
    /// Collects the children that have ended, and says whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => self.ending = Some(ExitStatus::from_raw(status.as_raw())),
                Ok(Some(_)) => {}
                outcome => return outcome.is_ok(),
            }
        }
    }

    fn end_all(&mut self, group_was_told: bool, grace: Duration) {
        // A second SIGTERM makes some servers skip their clean-up.
        let is_told = |pid: &Pid| group_was_told && process::getpgid(Some(*pid)).ok() == Some(process::getpid());
        // A process may have ended just now.
        let signal = if grace.is_zero() { Signal::KILL } else { Signal::TERM };
        descendants().iter().filter(|pid| !is_told(pid)).for_each(|pid| _ = process::kill_process(*pid, signal));
        let told = Instant::now();
        while self.reap() {
            if told.elapsed() >= grace {
                descendants().into_iter().for_each(|pid| _ = process::kill_process(pid, Signal::KILL));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn descendants() -> Vec<Pid> {
    let with_parent = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        Some((pid, Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?)?))
    };
    let mut others: Vec<_> = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect();
    let (mut family, mut done) = (vec![process::getpid()], 0);
    while let Some(&parent) = family.get(done) {
        family.extend(others.extract_if(.., |(_, own)| *own == parent).map(|(pid, _)| pid));
        done += 1;
    }
    family.split_off(1)
}
