//! The state that all connections share, and the task that moves the cluster along the real clock.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use brixbench_model::{Role, Topology};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use crate::args::SimArgs;
use crate::cluster::Cluster;

pub struct Server {
    pub args: SimArgs,
    pub cluster: RefCell<Cluster>,
    /// Zero on the cluster's clock.
    pub origin: Instant,
    pub started: SystemTime,
    /// Wakes the clock when the cluster's next event may have moved.
    pub submitted: Notify,
    pub completions: Cell<u64>,
    /// Without a gateway, every request is refused. A drill or SIGTERM takes it away.
    pub gateways: Cell<u32>,
    /// Each reply that is being sent holds a copy.
    pub replies: Rc<()>,
    /// Of the latest answer probe.
    pub last_code_word: Cell<Option<u32>>,
}

impl Server {
    /// The name that requests must give, if any.
    pub fn model(&self) -> Option<&str> {
        self.args.model.as_deref().or(self.args.topology.as_ref().and_then(|topology| topology.model.as_deref()))
    }

    /// The time to the first token and between tokens, where flags replace the timing model.
    pub fn fixed_timing(&self) -> Option<(Duration, Duration)> {
        let SimArgs { ttft_ms, itl_ms, .. } = self.args;
        ttft_ms.or(itl_ms).map(|_| (ttft_ms.unwrap_or_default(), itl_ms.unwrap_or_default()))
    }

    /// Converts seconds of the model into the time that really passes.
    pub fn real_time(&self, seconds: f64) -> Duration {
        Duration::try_from_secs_f64(seconds / self.args.speedup).unwrap_or_default()
    }

    pub async fn keep_time(self: Rc<Self>) {
        loop {
            self.cluster.borrow_mut().advance(self.origin.elapsed());
            let next_event = self.cluster.borrow().next_event();
            match next_event {
                Some(time) => _ = timeout_at(self.origin + time, self.submitted.notified()).await,
                None => self.submitted.notified().await,
            }
        }
    }

    /// Probes and scrapes do not count as use, or a forgotten monitor would keep the process alive.
    pub async fn long_idle(&self) {
        let Some(limit) = self.args.idle_exit else { return std::future::pending().await };
        let mut last_use = (Instant::now(), self.completions.get());
        while last_use.0.elapsed() < limit {
            sleep((limit / 10).min(Duration::from_secs(1))).await;
            if self.cluster.borrow().is_busy() || self.completions.get() != last_use.1 {
                last_use = (Instant::now(), self.completions.get());
            }
        }
    }

    pub fn describe(&self, topology: &Topology) -> String {
        let mut lines = vec![format!("SIMULATED engine; model: {}", self.model().unwrap_or("any"))];
        lines.push(match self.fixed_timing() {
            Some((first, gap)) => format!("timing: fixed, first token after {first:?}, then every {gap:?}"),
            None => format!("timing: modelled, speed-up {}", self.args.speedup),
        });
        for role in &topology.roles {
            let Role { name, stage, replicas, tensor_parallel, simulated_slowdown, .. } = role;
            lines.push(format!(
                "role {name}: stage {stage:?}, replicas {replicas}, tensor parallel {tensor_parallel}, \
                 prefix caching {}, slowdown {simulated_slowdown}, KV backend {}",
                if role.prefix_caching { "on" } else { "off" },
                role.kv_backend.as_deref().unwrap_or("none"),
            ));
        }
        let (named, strategy) = (topology.routing.as_deref(), self.cluster.borrow().default_strategy);
        lines.push(format!("routing: {}, as {strategy:?}", named.unwrap_or("not set")));
        lines.join("\n")
    }
}
