//! How long a client takes to begin.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::process::{self, Cores, Running};

const COMPLETION: &[u8] = b"POST /v1/chat";

/// Anything else that the client asks for first, such as `/tokenize`, gets a 404 at once, which only saves it time.
pub fn time(cores: Cores, command: impl FnOnce(u16) -> Command) -> Result<Duration> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let mut command = command(listener.local_addr()?.port());
    let start = Instant::now();
    let mut client = Running(process::spawn(cores.client, command.stdout(Stdio::null()).stderr(Stdio::null()))?);
    let mut answered = Vec::new();
    loop {
        match listener.accept() {
            Ok((mut stream, _)) => {
                let mut beginning = [0; COMPLETION.len()];
                stream.read_exact(&mut beginning)?;
                if beginning == COMPLETION {
                    return Ok(start.elapsed());
                }
                stream.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")?;
                // Closing with the request unread would reset the connection.
                answered.push(stream);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                ensure!(client.0.try_wait()?.is_none(), "{command:?} ended without a request");
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(error) => return Err(error.into()),
        }
    }
}
