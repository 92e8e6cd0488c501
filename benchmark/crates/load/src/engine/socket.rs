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

    /// Holds until the next write, after which the kernel may delay its acknowledgements again.
    pub fn acknowledge_at_once(&self) {
        // A broken connection shows in the read.
        #[cfg(target_os = "linux")]
        let _ = self.stream.set_quickack(true);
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

/// `SO_TIMESTAMPNS`, which neither the standard library nor rustix offers.
#[cfg(target_os = "linux")]
mod stamps {
    use std::io;
    use std::os::fd::AsRawFd;
    use std::time::{SystemTime, UNIX_EPOCH};

    use tokio::net::TcpStream;

    use crate::clock;

    /// One control message with its payload, laid out as the kernel writes it.
    #[repr(C)]
    struct Stamp {
        header: libc::cmsghdr,
        time: libc::timespec,
    }

    /// Where this fails, as in some sandboxes, reads come without a stamp.
    pub fn enable(stream: &TcpStream) {
        let on: libc::c_int = 1;
        let (value, size) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
        // SAFETY: the descriptor is open, and `value` points to `size` bytes.
        unsafe { libc::setsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, value, size) };
    }

    pub fn receive(stream: &TcpStream, space: &mut [u8]) -> io::Result<(usize, Option<i64>)> {
        let mut data = libc::iovec { iov_base: space.as_mut_ptr().cast(), iov_len: space.len() };
        // SAFETY: both hold only integers and raw pointers, for which zero is valid.
        let (mut message, mut stamp) = unsafe { std::mem::zeroed::<(libc::msghdr, Stamp)>() };
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut stamp).cast();
        message.msg_controllen = size_of::<Stamp>() as _;
        // SAFETY: the descriptor is open, and `message` points to buffers of the stated sizes that outlive the call.
        let length = unsafe { libc::recvmsg(stream.as_raw_fd(), &raw mut message, 0) };
        let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
        let is_stamp = (stamp.header.cmsg_level, stamp.header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS);
        Ok((length, is_stamp.then(|| on_our_clock(stamp.time)).flatten()))
    }

    /// The stamp is wall-clock time, so only its age is used.
    fn on_our_clock(time: libc::timespec) -> Option<i64> {
        let time = std::time::Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec.try_into().ok()?);
        let age = SystemTime::now().duration_since(UNIX_EPOCH + time).ok()?;
        Some(clock::now() - i64::try_from(age.as_nanos()).ok()?)
    }
}
