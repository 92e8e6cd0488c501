//! A connection to the server, plain or TLS.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use brixbench_model::{Failure, FailureClass};
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::addresses::{Address, Addresses, CONNECT_LIMIT};
use super::socket::Socket;
use crate::response::failure;
use crate::server::{Server, ignored_proxy};

pub struct Connection {
    /// Among all that this client has opened.
    pub number: u32,
    /// Which of the addresses it goes to.
    pub address: usize,
    stream: Either<Socket, Box<TlsStream<Socket>>>,
}

impl Connection {
    pub async fn open(target: &Server, addresses: &Addresses, order: &[&Address]) -> Result<Self, Failure> {
        let (socket, address) = connect(addresses, order).await?;
        let stream = match &target.tls_name {
            None => Either::Left(socket),
            Some(name) => {
                // Boxed, or every plain request would carry the room for a handshake.
                let session = Box::pin(TlsConnector::from(target.tls.clone()).connect(name.clone(), socket)).await;
                let refused = |error| failure(FailureClass::Connect, format!("no TLS session: {error}"));
                Either::Right(Box::new(session.map_err(refused)?))
            }
        };
        Ok(Self { number: addresses.connections.fetch_add(1, Ordering::Relaxed), address, stream })
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        // Only TLS holds bytes back. For a plain socket this does nothing.
        self.stream.flush().await
    }

    /// Gives the length read, which is 0 at the end.
    pub fn poll_read(&mut self, cx: &mut Context, space: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(space);
        Pin::new(&mut self.stream).poll_read(cx, &mut buffer).map(|outcome| match outcome {
            // Many servers close TLS without a farewell. A cut reply shows in its own framing.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(buffer.filled().len()),
        })
    }

    pub fn socket(&self) -> &Socket {
        match &self.stream {
            Either::Left(socket) => socket,
            Either::Right(stream) => stream.get_ref().0,
        }
    }

    /// An idle connection with anything to read, its end included, is of no more use.
    pub fn is_quiet(&mut self) -> bool {
        self.poll_read(&mut Context::from_waker(Waker::noop()), &mut [0]).is_pending()
    }
}

/// Gives the first address that answers, and its index.
async fn connect(addresses: &Addresses, order: &[&Address]) -> Result<(Socket, usize), Failure> {
    let limit = if addresses.count() > 1 { CONNECT_LIMIT } else { Duration::MAX };
    let mut worst: Option<Failure> = None;
    for tried in order {
        let address = tried.socket;
        let error = match timeout(limit, Socket::connect(address)).await {
            Ok(Ok(socket)) => {
                tried.set_dead(false);
                return Ok((socket, tried.index));
            }
            Ok(Err(error)) => error,
            Err(late) => late.into(),
        };
        let is_ours = match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => true,
            // No port is left. For IPv6 it more often means that the machine has no such address.
            Some(Errno::ADDRNOTAVAIL) => address.is_ipv4(),
            _ => false,
        };
        tried.set_dead(!is_ours);
        if is_ours || worst.is_none() {
            let class = if is_ours { FailureClass::Client } else { FailureClass::Connect };
            worst = Some(failure(class, format!("cannot connect to {address}: {error}{}", ignored_proxy())));
        }
    }
    Err(worst.unwrap_or_else(|| failure(FailureClass::Connect, "the server has no address")))
}
