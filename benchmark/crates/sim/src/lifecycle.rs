//! Replicas that start and stop during a load, as a drill asks. The times model Kubernetes and vLLM.

use std::time::Duration;

use anyhow::Result;
use brixbench_model::{ReplicaCommand, Shutdown};
use tokio::time::{Instant, sleep};

use crate::engine::{Engine, State};
use crate::server::Server;

/// A new replica is ready after this long. A real engine takes minutes, which a simulated drill has no time for.
const STARTUP_S: f64 = 5.0;
/// The router goes on sending requests to a deleted pod for this long.
const ROUTING_DELAY_S: f64 = 1.0;
const DRAIN_POLL: Duration = Duration::from_millis(2);

pub async fn obey(server: &Server, command: ReplicaCommand) -> Result<()> {
    match command {
        ReplicaCommand::StartEngine { name, role } => {
            sleep(server.real_time(STARTUP_S)).await;
            server.cluster.borrow_mut().add_engine(name, &role, server.args.speedup)?;
        }
        ReplicaCommand::StopEngine { name, shutdown } => {
            let engine = server.cluster.borrow().position(&name)?;
            let leave_router = async {
                sleep(server.real_time(ROUTING_DELAY_S)).await;
                change(server, engine, |engine| engine.is_routed = false);
            };
            tokio::join!(leave_router, shut_down(server, engine, shutdown));
        }
        ReplicaCommand::StartGateway => {
            sleep(server.real_time(STARTUP_S)).await;
            server.gateways.set(server.gateways.get() + 1);
        }
        ReplicaCommand::StopGateway { is_graceful } => {
            server.gateways.set(server.gateways.get().saturating_sub(1));
            if !is_graceful {
                server.cluster.borrow_mut().abort_all();
            }
        }
    }
    Ok(())
}

async fn shut_down(server: &Server, engine: usize, shutdown: Option<Shutdown>) {
    if let Some(Shutdown { pre_stop_s, timeout_s, grace_period_s }) = shutdown {
        let pre_stop_s = pre_stop_s.min(grace_period_s);
        sleep(server.real_time(pre_stop_s)).await;
        change(server, engine, |engine| engine.state = State::Draining);
        let limit = server.real_time(timeout_s.min(grace_period_s - pre_stop_s));
        drain(limit, || server.cluster.borrow().engines[engine].in_flight() > 0).await;
    }
    change(server, engine, |engine| {
        engine.state = State::Gone;
        engine.abort();
    });
}

/// Waits until nothing is in flight, for at most `limit`.
pub async fn drain(limit: Duration, is_busy: impl Fn() -> bool) {
    let began = Instant::now();
    while began.elapsed() < limit && is_busy() {
        sleep(DRAIN_POLL).await;
    }
}

fn change(server: &Server, engine: usize, change: impl FnOnce(&mut Engine)) {
    let mut cluster = server.cluster.borrow_mut();
    cluster.advance(server.origin.elapsed());
    change(&mut cluster.engines[engine]);
}
