//! A scripted HTTP server on loopback, with a thread for each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub const CHUNKED: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
pub const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\" a\"}}]}\n\n";
pub const DONE: &str = "data: [DONE]\n\n";

#[derive(Clone, Debug)]
pub struct Request {
    /// Its place among all requests, and its connection's among all connections.
    pub number: usize,
    pub connection: usize,
    pub head: String,
    pub text: String,
    /// The text, where it is JSON.
    pub body: Value,
}

impl Request {
    pub fn route(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

pub struct Mock {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// An error from `answer` closes the connection.
    pub fn start(answer: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self::wrapped(|socket| socket, answer)
    }

    /// Serves HTTPS, and also gives its self-signed certificate as PEM.
    pub fn secure(
        answer: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> (Self, String) {
        brixbench_load::install_tls();
        let ours = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let builder = ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivateKeyDer::Pkcs8(ours.signing_key.serialize_der().into());
        let config = Arc::new(builder.with_single_cert(vec![ours.cert.der().clone()], key).unwrap());
        let secure = move |socket| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
        (Self::wrapped(secure, answer), ours.cert.pem())
    }

    pub fn wrapped<S: Read + Write + Send + 'static>(
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        answer: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let (requests, answer) = (mock.requests.clone(), Arc::new(answer));
        thread::spawn(move || {
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                socket.set_nodelay(true).unwrap();
                let (mut stream, requests, answer) = (BufReader::new(wrap(socket)), requests.clone(), answer.clone());
                thread::spawn(move || -> io::Result<()> {
                    loop {
                        let mut request = read_request(&mut stream, connection)?;
                        let mut all = requests.lock().unwrap();
                        request.number = all.len();
                        all.push(request.clone());
                        drop(all);
                        answer(&request, stream.get_mut())?;
                    }
                });
            }
        });
        mock
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn read_request(stream: &mut impl BufRead, connection: usize) -> io::Result<Request> {
    let mut request = Request { number: 0, connection, head: String::new(), text: String::new(), body: Value::Null };
    while !request.head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut request.head)? == 0 {
            return hang_up();
        }
    }
    let mut body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    request.text = String::from_utf8_lossy(&body).into();
    Ok(Request { body: serde_json::from_slice(&body).unwrap_or_default(), ..request })
}

pub fn hang_up<T>() -> io::Result<T> {
    Err(io::ErrorKind::ConnectionAborted.into())
}

pub fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

/// A proper reply of the kind that was asked for. One that generates has two tokens.
pub fn reply(request @ Request { body, .. }: &Request, out: &mut dyn Write) -> io::Result<()> {
    let results = |key: &str, result: Value| vec![result; body[key].as_array().map_or(1, Vec::len)];
    let whole = match request.route() {
        "/v1/embeddings" => Some(json!({"data": results("input", json!({"embedding": [0.5]}))})),
        "/v1/rerank" => Some(json!({"results": results("documents", json!({"relevance_score": 0.5}))})),
        _ => (body["stream"] != true).then(|| said_whole(" a a", "stop")),
    };
    if let Some(whole) = whole {
        return respond(out, 200, &whole.to_string());
    }
    let usage = format!("data: {}\n\n", json!({"choices": [], "usage": {"completion_tokens": 2}}));
    out.write_all((CHUNKED.to_owned() + &[TOKEN, TOKEN, &usage, DONE, ""].map(chunk).concat()).as_bytes())
}

pub fn respond(out: &mut dyn Write, status: u16, body: &str) -> io::Result<()> {
    out.write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
}

/// An unstreamed reply of the chat API.
pub fn said_whole(text: &str, finish_reason: &str) -> Value {
    json!({"choices": [{"message": {"content": text}, "finish_reason": finish_reason}], "usage": {"completion_tokens": 2}})
}
