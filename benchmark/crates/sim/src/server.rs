//! The process: one thread that accepts connections, and moves the cluster along the real clock.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::net::ToSocketAddrs;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use brixbench_model::{Role, Stage, Topology};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout_at};

use crate::args::SimArgs;
use crate::cluster::Cluster;
use crate::connection;

pub struct Server {
    pub args: SimArgs,
    pub cluster: RefCell<Cluster>,
    /// Zero on the cluster's clock.
    pub origin: Instant,
    pub started: SystemTime,
    /// Wakes the clock when the cluster's next event may have moved.
    pub submitted: Notify,
    pub completions: Cell<u64>,
    /// Of the latest answer probe.
    pub last_code_word: Cell<Option<u32>>,
}

/// Serves until SIGTERM, SIGINT or the idle limit. The first line on stdout is `listening on http://HOST:PORT`.
pub fn run(args: SimArgs) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, serve(args))?;
    Ok(ExitCode::SUCCESS)
}

async fn serve(args: SimArgs) -> Result<()> {
    let lone_engine = || Topology { roles: vec![Role::new("engine", Stage::Both, 1)], ..Topology::default() };
    let topology = args.topology.clone().unwrap_or_else(lone_engine);
    let cluster = RefCell::new(Cluster::new(&topology, args.speedup).context("invalid --topology")?);
    let server = Server {
        args,
        cluster,
        origin: Instant::now(),
        started: SystemTime::now(),
        submitted: Notify::new(),
        completions: Cell::new(0),
        last_code_word: Cell::default(),
    };
    let server = Rc::new(server);

    // Failure only means fewer streams, and `accept` reports that when it matters.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // Before anyone can connect. Process 1 in a container gets no default handlers.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let SimArgs { host, port, .. } = &server.args;
    let listener = listen(host, *port).with_context(|| format!("cannot listen on {host}:{port}"))?;
    log(&format!("listening on http://{}\n{}", listener.local_addr()?, server.describe(&topology)));

    spawn_local(Rc::clone(&server).keep_time());
    spawn_local(accept(listener, Rc::clone(&server)));
    tokio::select! {
        _ = terminate.recv() => log("stopped by a signal"),
        _ = interrupt.recv() => log("stopped by a signal"),
        () = server.long_idle() => log("stopped after the idle limit"),
    }
    Ok(())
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

    async fn keep_time(self: Rc<Self>) {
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
    async fn long_idle(&self) {
        let Some(limit) = self.args.idle_exit else { return std::future::pending().await };
        let mut last_use = (Instant::now(), self.completions.get());
        while last_use.0.elapsed() < limit {
            sleep((limit / 10).min(Duration::from_secs(1))).await;
            let busy = self.cluster.borrow().engines.iter().any(|engine| engine.in_flight() > 0);
            if busy || self.completions.get() != last_use.1 {
                last_use = (Instant::now(), self.completions.get());
            }
        }
    }

    fn describe(&self, topology: &Topology) -> String {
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

/// Whoever started the process may have stopped reading.
fn log(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}

fn listen(host: &str, port: u16) -> io::Result<TcpListener> {
    let address = (host, port).to_socket_addrs()?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    // Thousands of clients may connect at once, and a dropped SYN costs a second.
    socket.listen(65_535)
}

async fn accept(listener: TcpListener, server: Rc<Server>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => _ = spawn_local(connection::serve(socket, Rc::clone(&server))),
            Err(error) => {
                log(&format!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
