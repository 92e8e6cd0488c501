//! A TCP stream that knows when its bytes reached this machine, which a busy client learns later.

use std::io::{self, Read, Write};
use std::net::SocketAddr;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

/// It never blocks: a call that would fails with [`io::ErrorKind::WouldBlock`].
pub struct Socket {
    stream: TcpStream,
    /// When the last packet of the last read arrived, on [`crate::clock`], where the kernel says.
    pub arrived_ns: Option<i64>,
    readiness: Readiness,
}

/// What a read may find.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Nothing,
    Bytes,
    /// Any bytes are followed by the end or an error, which no further event will announce.
    End,
}

impl Readiness {
    pub fn of(event: &mio::event::Event) -> Self {
        match event.is_readable() {
            _ if event.is_read_closed() || event.is_error() => Self::End,
            true => Self::Bytes,
            false => Self::Nothing,
        }
    }
}

impl Socket {
    /// Only begins to connect; see [`Self::await_connection`].
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        #[cfg(target_os = "linux")]
        linux::enable_stamps(&stream);
        Ok(Self { stream, arrived_ns: None, readiness: Readiness::Nothing })
    }

    pub fn await_connection(&self) -> io::Result<()> {
        let peer = self.stream.peer_addr();
        match (self.stream.take_error()?, peer) {
            (Some(error), _) => Err(error),
            (None, Ok(_)) => self.stream.set_nodelay(true),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotConnected => Err(io::ErrorKind::WouldBlock.into()),
            (None, Err(error)) => Err(error),
        }
    }

    pub fn register(&mut self, registry: &Registry, key: usize) -> io::Result<()> {
        registry.register(&mut self.stream, Token(key), Interest::READABLE | Interest::WRITABLE)
    }

    pub fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        registry.deregister(&mut self.stream)
    }

    /// A read asks the kernel only after this has announced something.
    pub fn expect(&mut self, readiness: Readiness) {
        self.readiness = self.readiness.max(readiness);
    }

    /// Belongs after a request's last write, since a write undoes it.
    pub fn acknowledge_at_once(&self) {
        self.set_quick_ack(true);
    }

    /// Makes a new connection delay its acknowledgements as a kept one does. Belongs before a request's first write,
    /// since a nearby server can answer before that write returns.
    pub fn delay_acknowledgements(&self) {
        self.set_quick_ack(false);
    }

    fn set_quick_ack(&self, at_once: bool) {
        // A broken connection shows in the read.
        #[cfg(target_os = "linux")]
        let _ = rustix::net::sockopt::set_tcp_quickack(&self.stream, at_once);
    }
}

impl Read for Socket {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        if self.readiness == Readiness::Nothing {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        #[cfg(target_os = "linux")]
        let received = linux::receive(&self.stream, space);
        #[cfg(not(target_os = "linux"))]
        let received = self.stream.read(space).map(|length| (length, None));
        let is_empty = match &received {
            // A short read has emptied the socket, which saves the call that would find that out.
            Ok((length, _)) => self.readiness == Readiness::Bytes && (1..space.len()).contains(length),
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        };
        if is_empty {
            self.readiness = Readiness::Nothing;
        }
        let length;
        (length, self.arrived_ns) = received?;
        Ok(length)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice]) -> io::Result<usize> {
        self.stream.write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn would_block<T>(outcome: &io::Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The kernel's receive timestamps, `SO_TIMESTAMPNS`.
#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, IoSliceMut};
    use std::os::fd::AsRawFd;
    use std::time::{Duration, SystemTime, UNIX_EPOCH};

    use mio::net::TcpStream;
    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};

    use crate::clock;

    /// Room for one control message with its time. nix reads the header in place, so it must be aligned.
    #[repr(align(8))]
    struct Control([u8; 32]);

    /// Where this fails, as in some sandboxes, reads come without a stamp.
    pub fn enable_stamps(stream: &TcpStream) {
        let _ = setsockopt(stream, sockopt::ReceiveTimestampns, &true);
    }

    pub fn receive(stream: &TcpStream, space: &mut [u8]) -> io::Result<(usize, Option<i64>)> {
        let (mut data, mut control) = ([IoSliceMut::new(space)], Control([0; _]));
        let message = recvmsg::<()>(stream.as_raw_fd(), &mut data, Some(&mut control.0), MsgFlags::empty())?;
        let arrived_ns = match message.cmsgs().map(|mut messages| messages.next()) {
            Ok(Some(ControlMessageOwned::ScmTimestampns(time))) => on_our_clock(time.into()),
            _ => None,
        };
        Ok((message.bytes, arrived_ns))
    }

    /// The stamp is wall-clock time, so only its age is used.
    fn on_our_clock(since_epoch: Duration) -> Option<i64> {
        let age = SystemTime::now().duration_since(UNIX_EPOCH + since_epoch).ok()?;
        Some(clock::now() - i64::try_from(age.as_nanos()).ok()?)
    }
}
