//! A TCP stream that knows when its bytes reached this machine, which a busy client learns later.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub struct Socket {
    stream: TcpStream,
    /// When the last packet of the last read arrived, on [`crate::clock`], where the kernel says.
    pub arrived_ns: Option<i64>,
}

impl Socket {
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        stamps::enable(&stream);
        Ok(Self { stream, arrived_ns: None })
    }

    /// Holds until the next write. With `false`, even a new connection delays its acknowledgements as a kept one does.
    pub fn acknowledge_at_once(&self, at_once: bool) {
        // A broken connection shows in the read.
        #[cfg(target_os = "linux")]
        let _ = self.stream.set_quickack(at_once);
    }
}

impl AsyncRead for Socket {
    #[cfg(target_os = "linux")]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            std::task::ready!(self.stream.poll_read_ready(cx))?;
            let space = buffer.initialize_unfilled();
            let mut received = None;
            let outcome = self.stream.try_io(tokio::io::Interest::READABLE, || {
                let (length, _) = *received.insert(stamps::receive(&self.stream, space)?);
                // A short read has emptied the socket. Telling tokio so saves the call that would find that out.
                if (1..space.len()).contains(&length) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            match (received, outcome) {
                (Some((length, arrived_ns)), _) => {
                    buffer.advance(length);
                    self.arrived_ns = arrived_ns;
                    return Poll::Ready(Ok(()));
                }
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                (None, _) => {}
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// The kernel's receive timestamps, `SO_TIMESTAMPNS`.
#[cfg(target_os = "linux")]
mod stamps {
    use std::io::{self, IoSliceMut};
    use std::os::fd::AsRawFd;
    use std::time::{Duration, SystemTime, UNIX_EPOCH};

    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
    use tokio::net::TcpStream;

    use crate::clock;

    /// Room for one control message with its time. nix reads the header in place, so it must be aligned.
    #[repr(align(8))]
    struct Control([u8; 32]);

    /// Where this fails, as in some sandboxes, reads come without a stamp.
    pub fn enable(stream: &TcpStream) {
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
