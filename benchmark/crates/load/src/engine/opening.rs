//! Opens a connection: tries the server's addresses in turn, and makes the TLS handshake with the first that answers.

use std::io;
use std::sync::atomic::Ordering;

use brixbench_model::{Failure, FailureClass};
use mio::Registry;
use rustix::io::Errno;
use rustls::ClientConnection;

use super::addresses::{Address, CONNECT_LIMIT};
use super::connection::Connection;
use super::socket::{Readiness, Socket, would_block};
use super::state::Shared;
use crate::clock;
use crate::response::failure;
use crate::server::ignored_proxy;

pub struct Opening<'a> {
    shared: &'a Shared,
    untried: std::vec::IntoIter<&'a Address>,
    worst: Option<Failure>,
    step: Step<'a>,
}

#[derive(Default)]
enum Step<'a> {
    #[default]
    NextAddress,
    Connecting {
        socket: Socket,
        address: &'a Address,
        give_up_ns: i64,
    },
    ShakingHands(Connection),
}

impl<'a> Opening<'a> {
    pub fn new(shared: &'a Shared, order: Vec<&'a Address>) -> Self {
        Self { shared, untried: order.into_iter(), worst: None, step: Step::NextAddress }
    }

    /// When the next address is to be tried.
    pub fn deadline_ns(&self) -> i64 {
        if let Step::Connecting { give_up_ns, .. } = self.step { give_up_ns } else { i64::MAX }
    }

    /// Gives `None` while it waits for an event under `key`, or for its deadline.
    pub fn advance(&mut self, registry: &Registry, key: usize) -> Result<Option<Connection>, Failure> {
        loop {
            match std::mem::take(&mut self.step) {
                Step::NextAddress => self.try_next_address(registry, key)?,
                Step::Connecting { socket, address, give_up_ns } => match socket.await_connection() {
                    Ok(()) => {
                        address.set_dead(false);
                        self.step = Step::ShakingHands(Connection::new(socket, address.index, self.tls_session()?));
                    }
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => self.note_failure(address, &error),
                    Err(_) if clock::now() >= give_up_ns => self.note_failure(address, &io::ErrorKind::TimedOut.into()),
                    Err(_) => {
                        self.step = Step::Connecting { socket, address, give_up_ns };
                        return Ok(None);
                    }
                },
                Step::ShakingHands(mut connection) => {
                    connection.socket.expect(Readiness::End);
                    let outcome = connection.shake_hands();
                    if would_block(&outcome) {
                        self.step = Step::ShakingHands(connection);
                        return Ok(None);
                    }
                    outcome.map_err(no_tls)?;
                    connection.number = self.shared.addresses.connections.fetch_add(1, Ordering::Relaxed);
                    return Ok(Some(connection));
                }
            }
        }
    }

    fn try_next_address(&mut self, registry: &Registry, key: usize) -> Result<(), Failure> {
        let Some(address) = self.untried.next() else {
            return Err(self
                .worst
                .take()
                .unwrap_or_else(|| failure(FailureClass::Connect, "the server has no address")));
        };
        let is_alone = self.shared.addresses.count() == 1;
        let give_up_ns = if is_alone { i64::MAX } else { clock::after(CONNECT_LIMIT) };
        match Socket::connect(address.socket).and_then(|mut socket| socket.register(registry, key).map(|()| socket)) {
            Ok(socket) => self.step = Step::Connecting { socket, address, give_up_ns },
            Err(error) => self.note_failure(address, &error),
        }
        Ok(())
    }

    fn tls_session(&self) -> Result<Option<ClientConnection>, Failure> {
        let target = &self.shared.target;
        target.tls_name.clone().map(|name| ClientConnection::new(target.tls.clone(), name)).transpose().map_err(no_tls)
    }

    fn note_failure(&mut self, address: &Address, error: &io::Error) {
        let is_ours = match Errno::from_io_error(error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::NOSPC) => true,
            // No port is left. For IPv6 it more often means that the machine has no such address.
            Some(Errno::ADDRNOTAVAIL) => address.socket.is_ipv4(),
            _ => false,
        };
        address.set_dead(!is_ours);
        if is_ours || self.worst.is_none() {
            let class = if is_ours { FailureClass::Client } else { FailureClass::Connect };
            let message = format!("cannot connect to {}: {error}{}", address.socket, ignored_proxy());
            self.worst = Some(failure(class, message));
        }
    }
}

fn no_tls(error: impl std::fmt::Display) -> Failure {
    failure(FailureClass::Connect, format!("no TLS session: {error}"))
}
