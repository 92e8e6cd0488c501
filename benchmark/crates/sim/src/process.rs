//! The process: one thread that accepts connections until it is told to stop.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::net::ToSocketAddrs;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use brixbench_model::{Role, Stage, Topology};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::args::SimArgs;
use crate::cluster::Cluster;
use crate::server::Server;
use crate::{connection, lifecycle};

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
    let server = Rc::new(Server {
        args,
        cluster,
        origin: Instant::now(),
        started: SystemTime::now(),
        submitted: Notify::new(),
        completions: Cell::new(0),
        gateways: Cell::new(1),
        replies: Rc::default(),
        last_code_word: Cell::default(),
    });

    // Failure only means fewer streams, and `accept` reports that when it matters.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // Before anyone can connect. Process 1 in a container gets no default handlers.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let SimArgs { host, port, tls, .. } = &server.args;
    let tls = tls.as_ref().map(|pem| acceptor(pem).with_context(|| format!("--tls {}", pem.display()))).transpose()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let listener = listen(host, *port).with_context(|| format!("cannot listen on {host}:{port}"))?;
    log(&format!("listening on {scheme}://{}\n{}", listener.local_addr()?, server.describe(&topology)));

    spawn_local(Rc::clone(&server).keep_time());
    spawn_local(accept(listener, tls, Rc::clone(&server)));
    tokio::select! {
        _ = terminate.recv() => {
            server.gateways.set(0);
            lifecycle::drain(server.args.shutdown_timeout, || Rc::strong_count(&server.replies) > 1).await;
            log("stopped by a signal");
        }
        _ = interrupt.recv() => log("stopped by a signal"),
        () = server.long_idle() => log("stopped after the idle limit"),
    }
    Ok(())
}

/// Whoever started the process may have stopped reading.
fn log(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}

fn acceptor(pem: &Path) -> Result<TlsAcceptor> {
    let certificates = CertificateDer::pem_file_iter(pem)?.collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_file(pem).context("it has no private key")?;
    #[allow(deprecated, reason = "kube uses ring, and a second provider would leave rustls unable to choose")]
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
    Ok(Arc::new(
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(certificates, key)?,
    )
    .into())
}

fn listen(host: &str, port: u16) -> io::Result<TcpListener> {
    let address = (host, port).to_socket_addrs()?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    // Thousands of clients may connect at once, and a dropped SYN costs a second.
    socket.listen(65_535)
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, server: Rc<Server>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => _ = spawn_local(connection::serve(socket, tls.clone(), Rc::clone(&server))),
            Err(error) => {
                log(&format!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
