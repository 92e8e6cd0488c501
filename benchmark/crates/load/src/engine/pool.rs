//! A lane's idle connections.

use mio::{Events, Poll, Registry};
use slab::Slab;
use tokio_util::sync::CancellationToken;

use super::addresses::{Address, CONNECT_LIMIT};
use super::connection::Connection;
use super::opening::Opening;
use super::state::Shared;
use crate::clock::{self, STOP_POLL};

const HANDSHAKES_AT_ONCE: usize = 64;

/// The connections are listed by address, and raise no events while they are here.
pub struct Pool(Vec<Vec<Connection>>);

impl Pool {
    pub fn new(addresses: usize) -> Self {
        Self((0..addresses).map(|_| Vec::new()).collect())
    }

    pub fn keep(&mut self, mut connection: Connection, registry: &Registry) {
        if connection.socket.deregister(registry).is_ok() {
            self.0[connection.address].push(connection);
        }
    }

    /// The connection's events come under `key` from now on.
    pub fn take(&mut self, address: &Address, registry: &Registry, key: usize) -> Option<Connection> {
        std::iter::from_fn(|| self.0[address.index].pop())
            .find_map(|mut kept| (kept.is_quiet() && kept.socket.register(registry, key).is_ok()).then_some(kept))
    }

    /// Opens connections until it has `count`. It gives up at the first failure, which the load's requests then report.
    pub fn fill(&mut self, count: u64, shared: &Shared, poll: &mut Poll, stop: &CancellationToken) {
        self.0.iter_mut().for_each(|kept| kept.retain_mut(Connection::is_quiet));
        let mut missing = (self.0.iter().flatten().count() as u64)..count;
        let (mut openings, mut events) = (Slab::new(), Events::with_capacity(HANDSHAKES_AT_ONCE));
        let mut ready = Vec::new();
        while !stop.is_cancelled() {
            while openings.len() < HANDSHAKES_AT_ONCE && missing.next().is_some() {
                let opening = Opening::new(shared, shared.addresses.for_next_request());
                ready.push(openings.insert((opening, clock::after(CONNECT_LIMIT))));
            }
            if openings.is_empty() || openings.iter().any(|(_, (_, give_up_ns))| clock::now() > *give_up_ns) {
                return;
            }
            if ready.is_empty() {
                // It fails only when a signal interrupts it.
                let _ = poll.poll(&mut events, Some(STOP_POLL));
                ready.extend(events.iter().map(|event| event.token().0));
            }
            for key in ready.drain(..) {
                match openings.get_mut(key).map(|(opening, _)| opening.advance(poll.registry(), key)) {
                    Some(Ok(Some(connection))) => {
                        openings.remove(key);
                        self.keep(connection, poll.registry());
                    }
                    Some(Err(_)) => return,
                    Some(Ok(None)) | None => {}
                }
            }
        }
    }
}
