//! What the operating system allows this process.

use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Descriptors for all but connections: the records, the event loops, standard streams.
const OTHER_FILES: u64 = 56;
/// Room that is made even where the number of connections is not known.
const USUAL_FILES: u64 = 16_384;
/// macOS refuses a soft limit over this, even where the hard one is unlimited.
const MACOS_OPEN_MAX: u64 = 10_240;

/// Raises the limit on open files as far as it goes, and refuses if `connections` still do not fit.
pub fn raise_file_limit(connections: u64) -> Result<()> {
    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return Ok(()) };
    let needed = connections + OTHER_FILES;
    let limit = [maximum.unwrap_or(1 << 20), needed, MACOS_OPEN_MAX]
        .into_iter()
        .filter(|limit| *limit > current)
        .find(|limit| setrlimit(Resource::Nofile, Rlimit { current: Some(*limit), maximum }).is_ok())
        .unwrap_or(current);
    ensure!(
        limit >= needed,
        "{connections} requests at once need {needed} open files, but the limit is {limit}; \
         raise it (`ulimit -Hn`), or set a lower --max-concurrency"
    );
    // Linux stops a threaded process for milliseconds each time its table of descriptors doubles, so that is done
    // now, by asking for a high one. A failure costs only those pauses.
    let highest = needed.max(USUAL_FILES).min(limit) - 1;
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest.try_into().unwrap_or(0));
    Ok(())
}

/// How long this container has been held back by its CPU limit, where the system says.
pub fn throttled() -> Option<Duration> {
    let counter = |path: &str, name: &str| {
        let text = std::fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    };
    let cgroup_v2 = counter("/sys/fs/cgroup/cpu.stat", "throttled_usec").map(Duration::from_micros);
    cgroup_v2.or_else(|| counter("/sys/fs/cgroup/cpu/cpu.stat", "throttled_time").map(Duration::from_nanos))
}
