//! nginx in front of the simulator, ending TLS as a hosted gateway does.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::process::{self, Cores, Running};
use crate::install;
use crate::workspace::Run;

pub struct Https {
    port: u16,
    _process: Running,
    _folder: TempDir,
}

impl Https {
    pub fn start(cores: Cores, upstream: u16) -> Result<Self> {
        let (nginx, folder) = (install::nginx()?, tempfile::tempdir()?);
        let certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem";
        Command::new("openssl").args(certificate.split(' ')).current_dir(&folder).read()?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        // One process, so that ending it ends all; it keeps its user, but looks one up all the same.
        // Without buffering, each event goes out in a TLS record of its own.
        let settings = format!(
            "daemon off; master_process off; user root; pid nginx.pid; events {{ worker_connections 8192; }}
             http {{ access_log off; {}
               server {{ listen 127.0.0.1:{port} ssl backlog=4096; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                 location / {{ proxy_pass http://127.0.0.1:{upstream}; proxy_http_version 1.1; proxy_buffering off; }} }} }}",
            temporary.join(" ")
        );
        fs::write(folder.path().join("nginx.conf"), settings)?;
        let mut command = Command::new(nginx);
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let mut process = Running(process::spawn(cores.server, &mut command)?);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            ensure!(process.0.try_wait()?.is_none(), "nginx did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Self { port, _process: process, _folder: folder })
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }
}
