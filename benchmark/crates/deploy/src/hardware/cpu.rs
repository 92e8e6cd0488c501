//! The engines' CPU: its model, how often their cgroup throttled them, and the host's steal time.

use brixbench_model::Host;
use tokio::time::timeout;

use super::TIMEOUT;
use crate::cluster::{Cluster, Container, Meta, Pod, gpu_count, pod};

const MACHINE_FILES: [&str; 2] = ["/proc/stat", "/proc/cpuinfo"];
/// A container sees its own cgroup here, under version 2 and version 1.
const CGROUP_ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/cpu"];

pub enum Cpu {
    /// Local servers share the harness's cgroup.
    Local,
    OfPod(Box<(Cluster, Pod)>),
}

/// The text of the kernel's files, one after the other.
#[derive(Default)]
pub struct CpuReading(pub String);

impl Cpu {
    pub(super) fn name(&self) -> &str {
        if let Self::OfPod(place) = self { place.1.name() } else { "" }
    }

    /// Whatever cannot be read is missing from the text, as in an image without `cat`.
    pub(super) async fn read(&self) -> CpuReading {
        let at_roots = CGROUP_ROOTS.map(|root| format!("{root}/cpu.stat"));
        let usual = at_roots.iter().map(String::as_str).chain(MACHINE_FILES);
        let Self::OfPod(place) = self else {
            let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
            let groups = read("/proc/self/cgroup");
            let own = groups.lines().filter_map(|line| {
                let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
                controllers
                    .split(',')
                    .any(|it| matches!(it, "" | "cpu"))
                    .then(|| format!("{}/{controllers}{group}/cpu.stat", CGROUP_ROOTS[0]))
            });
            return CpuReading(own.map(|path| read(&path)).chain(usual.map(read)).collect());
        };
        let (cluster, pod) = &**place;
        let gpus = |it: &&Container| it.resources.as_ref().and_then(|it| it.limits.as_ref()).map_or(0, gpu_count);
        let mut output = Vec::new();
        if let Some(container) = pod::containers(pod).iter().rev().max_by_key(gpus) {
            let command: Vec<_> = ["cat"].into_iter().chain(usual).collect();
            let _ = timeout(TIMEOUT, cluster.exec(pod, &container.name, &command, &[], &mut output)).await;
        }
        CpuReading(String::from_utf8_lossy(&output).into())
    }
}

impl CpuReading {
    fn after(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key))
    }

    /// Gives the throttled periods and all periods.
    fn throttling(&self) -> Option<(f64, f64)> {
        let count = |key: &str| self.after(key)?.trim().parse().ok();
        count("nr_throttled ").zip(count("nr_periods "))
    }

    /// Gives the stolen ticks and all ticks. Steal time is the eighth column, and the later ones repeat earlier ones.
    fn steal(&self) -> Option<(f64, f64)> {
        let ticks: Vec<f64> = self.after("cpu ")?.split_whitespace().map_while(|it| it.parse().ok()).take(8).collect();
        Some((*ticks.get(7)?, ticks.iter().sum()))
    }

    pub fn since(&self, earlier: &Self, name: &str) -> Host {
        let share = |counts: fn(&Self) -> Option<(f64, f64)>| {
            let ((part, all), (earlier_part, earlier_all)) = counts(self).zip(counts(earlier))?;
            // The counters of a container that has restarted begin anew.
            (all > earlier_all && part >= earlier_part).then(|| (part - earlier_part) / (all - earlier_all))
        };
        let model = [earlier, self].into_iter().find_map(|reading| reading.after("model name")?.split_once(':'));
        Host {
            name: name.into(),
            cpu_model: model.map(|(_, model)| model.trim().into()),
            throttled_share: share(Self::throttling),
            steal_share: share(Self::steal),
        }
    }
}
