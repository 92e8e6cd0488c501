//! A connection to the server, plain or TLS.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use brixbench_model::{Failure, FailureClass};
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Shared;
use super::socket::Socket;
use crate::response::failure;

pub enum Connection {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

impl Connection {
    pub async fn open(shared: &Shared) -> Result<Self, Failure> {
        let target = &shared.settings.target;
        let socket = connect(shared).await?;
        let Some(name) = &target.tls_name else { return Ok(Self::Plain(socket)) };
        // Boxed, or every plain request would carry the room for a handshake.
        match Box::pin(TlsConnector::from(target.tls.clone()).connect(name.clone(), socket)).await {
            Ok(stream) => Ok(Self::Tls(Box::new(stream))),
            Err(error) => Err(failure(FailureClass::Connect, format!("no TLS session: {error}"))),
        }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes).await,
            Self::Tls(stream) => {
                stream.write_all(bytes).await?;
                stream.flush().await
            }
        }
    }

    /// Gives the length read, which is 0 at the end.
    pub fn poll_read(&mut self, cx: &mut Context, space: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(space);
        let outcome = match self {
            Self::Plain(socket) => Pin::new(socket).poll_read(cx, &mut buffer),
            Self::Tls(stream) => Pin::new(stream).poll_read(cx, &mut buffer),
        };
        outcome.map(|outcome| match outcome {
            // Many servers close TLS without a farewell. A cut reply shows in its own framing.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(buffer.filled().len()),
        })
    }

    pub fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }

    /// An idle connection with anything to read, its end included, is of no more use.
    pub fn is_quiet(&mut self) -> bool {
        self.poll_read(&mut Context::from_waker(Waker::noop()), &mut [0]).is_pending()
    }
}

/// Tries each address, from the one that answered last, as `localhost` may name one that nobody listens on.
async fn connect(shared: &Shared) -> Result<Socket, Failure> {
    let addresses = &shared.settings.target.addresses;
    let first = shared.good_address.load(Ordering::Relaxed);
    let mut worst: Option<Failure> = None;
    for (index, address) in addresses.iter().enumerate().cycle().skip(first).take(addresses.len()) {
        let error = match Socket::connect(*address).await {
            Ok(socket) => {
                shared.good_address.store(index, Ordering::Relaxed);
                return Ok(socket);
            }
            Err(error) => error,
        };
        let is_ours = match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => true,
            // No port is left. For IPv6 it more often means that the machine has no such address.
            Some(Errno::ADDRNOTAVAIL) => address.is_ipv4(),
            _ => false,
        };
        if is_ours || worst.is_none() {
            let class = if is_ours { FailureClass::Client } else { FailureClass::Connect };
            worst = Some(failure(class, format!("cannot connect to {address}: {error}")));
        }
    }
    Err(worst.unwrap_or_else(|| failure(FailureClass::Connect, "the server has no address")))
}
