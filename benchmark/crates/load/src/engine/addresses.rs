//! The server's addresses. Requests take them in turn, since a name may stand for several replicas.

use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::thread;
use std::time::Duration;

/// For one of several addresses. The system would wait two minutes, within a request's TTFT.
pub const CONNECT_LIMIT: Duration = Duration::from_secs(5);

pub struct Addresses {
    all: Vec<Address>,
    turn: AtomicUsize,
    /// It counts the connections that were opened to any of them.
    pub connections: AtomicU32,
}

pub struct Address {
    pub index: usize,
    pub socket: SocketAddr,
    is_dead: AtomicBool,
}

impl Address {
    pub fn set_dead(&self, is_dead: bool) {
        self.is_dead.store(is_dead, Relaxed);
    }

    fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }
}

impl Addresses {
    pub fn new(sockets: &[SocketAddr]) -> Self {
        let address = |(index, &socket)| Address { index, socket, is_dead: AtomicBool::new(false) };
        Self { all: sockets.iter().enumerate().map(address).collect(), turn: 0.into(), connections: 0.into() }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Finds the dead ones before a measured request has to.
    pub fn survey(&self) {
        if self.count() > 1 {
            thread::scope(|scope| {
                for address in &self.all {
                    scope.spawn(|| {
                        address.set_dead(TcpStream::connect_timeout(&address.socket, CONNECT_LIMIT).is_err())
                    });
                }
            });
        }
    }

    /// In the order in which the next request tries them. The dead count only while none lives.
    pub fn for_next_request(&self) -> Vec<&Address> {
        let mut order: Vec<_> = self.all.iter().filter(|address| !address.is_dead()).collect();
        if order.is_empty() {
            order.extend(&self.all);
        }
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(order.len()).unwrap_or(0);
        order.rotate_left(first);
        order
    }

    /// Those that got no load while others did. Many servers listen on one version of IP only, which is no fault.
    pub fn left_out(&self) -> Vec<SocketAddr> {
        let has_live_peer = |dead: &Address| {
            self.all.iter().any(|other| !other.is_dead() && other.socket.is_ipv4() == dead.socket.is_ipv4())
        };
        self.all.iter().filter(|address| address.is_dead() && has_live_peer(address)).map(|dead| dead.socket).collect()
    }
}
