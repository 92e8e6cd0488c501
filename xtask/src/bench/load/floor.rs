//! The floor: a reader that sends the same requests and throws the bytes away, with one `read` for each readiness.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use super::process::{self, Cores};
use super::{INPUT_TOKENS, Load};

/// As long as the client's, which lets packets gather between reads.
pub const NAP: Duration = Duration::from_micros(500);
/// No chunk of the simulator's is shorter.
const LEAST_CHUNK_BYTES: u64 = 100;

/// The CPU time that it takes. It finds a response's end by the close, so each request has its own connection.
pub fn discard(cores: Cores, port: u16, load: Load, nap: Duration) -> Result<Duration> {
    let messages = json!([{"role": "user", "content": "word ".repeat(INPUT_TOKENS as usize)}]);
    let body =
        json!({"model": "simulated", "messages": messages, "max_tokens": load.chunks, "stream": true}).to_string();
    let head = format!("POST /v1/chat/completions HTTP/1.1\r\nconnection: close\r\ncontent-length: {}", body.len());
    let request = format!("{head}\r\n\r\n{body}");
    process::pinned(cores.client, || {
        let epoll = Epoll::new()?;
        let open = |slot: usize| -> io::Result<_> {
            let mut stream = TcpStream::connect(("127.0.0.1", port))?;
            stream.write_all(request.as_bytes())?;
            epoll.add(&stream, slot)?;
            Ok(Some(stream))
        };
        let mut streams = (0..load.streams as usize).map(open).collect::<io::Result<Vec<_>>>()?;
        let (mut started, mut ended, mut bytes) = (load.streams, 0, 0);
        let mut events = vec![libc::epoll_event { events: 0, u64: 0 }; 1024];
        let mut buffer = vec![0; 64 << 10];
        while ended < load.requests {
            if !nap.is_zero() {
                std::thread::sleep(nap);
            }
            for event in epoll.wait(&mut events)? {
                let slot = event.u64 as usize;
                let Some(stream) = &mut streams[slot] else { continue };
                let length = stream.read(&mut buffer)?;
                bytes += length as u64;
                if length == 0 {
                    ended += 1;
                    streams[slot] = if started < load.requests { open(slot)? } else { None };
                    started += 1;
                }
            }
        }
        ensure!(bytes >= load.total_chunks() * LEAST_CHUNK_BYTES, "the floor read only {bytes} bytes");
        Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
    })
}

/// Straight on libc, since tasks are built without optimisation and any layer would raise the floor.
struct Epoll(OwnedFd);

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Epoll {
    fn new() -> io::Result<Self> {
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) }))
    }

    fn add(&self, stream: &TcpStream, slot: usize) -> io::Result<()> {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: slot as u64 };
        // SAFETY: both descriptors are open, and `event` outlives the call.
        checked(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), libc::EPOLL_CTL_ADD, stream.as_raw_fd(), &raw mut event) })
            .map(drop)
    }

    fn wait<'a>(&self, events: &'a mut [libc::epoll_event]) -> io::Result<&'a [libc::epoll_event]> {
        // SAFETY: `events` has room for as many as are asked for.
        let count = unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), events.len() as i32, -1) };
        Ok(&events[..checked(count)? as usize])
    }
}
