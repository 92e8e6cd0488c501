//! Stand-ins for the controllers and routers of AIBrix, Dynamo and llm-d, whose images CI cannot pull. They keep the
//! names, labels, finalizers and status fields of the real ones, and do only what a benchmark case needs.

use anyhow::Result;
use clap::Parser;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::api::Cluster;

mod api;
mod dynamo;
mod router;
mod storm_service;

#[derive(Parser)]
enum Role {
    /// AIBrix's StormService controller
    StormServices,
    /// Dynamo's operator, for its own namespace
    DynamoOperator { namespace: String },
    /// AIBrix's gateway plugin, Dynamo's frontend or llm-d's endpoint picker
    Route(router::Args),
    /// Envoy: passes connections on
    Forward { port: u16, upstream: String },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // A container's first process ignores the signal unless it asks for it.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = play(Role::parse()) => outcome,
        _ = terminate.recv() => Ok(()),
    }
}

async fn play(role: Role) -> Result<()> {
    println!("This is a stand-in of brixbench's tests.");
    let cluster = Cluster::connect().await?;
    match role {
        Role::StormServices => api::repeat(|| storm_service::reconcile(&cluster)).await,
        Role::DynamoOperator { namespace } => api::repeat(|| dynamo::reconcile(&cluster, &namespace)).await,
        Role::Route(args) => router::serve(cluster, args).await,
        Role::Forward { port, upstream } => forward(port, upstream).await,
    }
}

async fn forward(port: u16, upstream: String) -> Result<()> {
    let listener = TcpListener::bind(("0.0.0.0", port)).await?;
    loop {
        let (mut client, _) = listener.accept().await?;
        let upstream = upstream.clone();
        tokio::spawn(async move {
            let mut server = TcpStream::connect(upstream).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            copy_bidirectional(&mut client, &mut server).await
        });
    }
}
