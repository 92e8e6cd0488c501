//! A real server on loopback, for the length of a test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub struct Service(Child);

impl Service {
    pub fn start(command: &mut Command, is_ready: impl Fn() -> bool) -> Self {
        let mut service = Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(180);
        while !is_ready() {
            assert!(service.0.try_wait().unwrap().is_none() && Instant::now() < deadline, "{command:?} did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        service
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|listener| listener.local_addr().unwrap().port())
}

/// The body of the answer to a request such as `GET /metrics`, if it succeeds.
pub fn ask(port: u16, request: &str) -> Option<String> {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
    write!(socket, "{request} HTTP/1.0\r\ncontent-length: 0\r\n\r\n").ok()?;
    let mut response = BufReader::new(socket);
    let head: Vec<_> = response.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    // SeaweedFS can take a minute to close a connection.
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let body = std::io::read_to_string(response.take(length.unwrap_or(u64::MAX))).ok()?;
    head.first()?.split(' ').nth(1)?.starts_with('2').then_some(body)
}
