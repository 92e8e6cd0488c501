//! A real server on loopback, for the length of a test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// How much of its log a server adds to the output of a failed test.
const SHOWN_LINES: usize = 60;

pub struct Service {
    process: Child,
    log: NamedTempFile,
}

impl Service {
    pub fn start(command: &mut Command, is_ready: impl Fn() -> bool) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let mut service = Self { process: command.stdout(output()).stderr(output()).spawn().unwrap(), log };
        let deadline = Instant::now() + Duration::from_secs(180);
        while !is_ready() {
            let is_running = service.process.try_wait().unwrap().is_none();
            assert!(is_running && Instant::now() < deadline, "{command:?} did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        service
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            let log = std::fs::read(&self.log).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The end of the server's log:\n{}", lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"));
        }
    }
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    let mut ports = brixbench_deploy::local::free_ports();
    std::array::from_fn(|_| ports.next().unwrap())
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
