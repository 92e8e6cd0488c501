//! Just enough HTTP/1.1. A server library would merge the events that are ready into one write, which engines do not.

use std::io::{self, ErrorKind};

use bytes::{Buf, BytesMut};
use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: u64 = 64 << 20;
pub const JSON: &str = "application/json";

pub struct Request {
    pub method: String,
    pub path: String,
    pub routing_strategy: Option<String>,
    pub closes: bool,
    pub body: Vec<u8>,
    length: u64,
    chunked: bool,
    expects_continue: bool,
}

pub struct Wire {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    input: BytesMut,
    output: Vec<u8>,
}

/// Once complete, how many bytes were used and what they said.
type Parsed<T> = io::Result<httparse::Status<(usize, T)>>;

fn invalid(message: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message.to_string())
}

impl Wire {
    pub async fn new(socket: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let stream = match tls {
            None => Either::Left(socket),
            Some(tls) => Either::Right(Box::new(Box::pin(tls.accept(socket)).await?)),
        };
        Ok(Self { stream, input: BytesMut::new(), output: Vec::new() })
    }

    fn socket(&self) -> &TcpStream {
        match &self.stream {
            Either::Left(socket) => socket,
            Either::Right(stream) => stream.get_ref().0,
        }
    }

    /// An error of kind `InvalidData` is a bad request; any other is the end of the connection.
    pub async fn read_request(&mut self) -> io::Result<Request> {
        let mut request = self.read_head(parse_request).await?;
        if request.expects_continue {
            send(&mut self.stream, b"HTTP/1.1 100 Continue\r\n\r\n").await?;
        }
        if request.chunked {
            loop {
                let size = self.read_head(|input| httparse::parse_chunk_size(input).map_err(invalid)).await?;
                self.read_body(size, &mut request.body).await?;
                self.read_body(2, &mut Vec::new()).await?;
                if size == 0 {
                    break;
                }
            }
        } else {
            self.read_body(request.length, &mut request.body).await?;
        }
        // With thousands of open streams, none may keep a buffer the size of its prompt.
        self.input = BytesMut::from(&self.input[..]);
        Ok(request)
    }

    async fn read_head<T>(&mut self, parse: fn(&[u8]) -> Parsed<T>) -> io::Result<T> {
        loop {
            if let httparse::Status::Complete((length, head)) = parse(&self.input)? {
                self.input.advance(length);
                return Ok(head);
            }
            if self.input.len() > MAX_HEAD_BYTES {
                return Err(invalid(format!("the request's head is over {} KiB", MAX_HEAD_BYTES >> 10)));
            }
            self.fill(4096).await?;
        }
    }

    async fn read_body(&mut self, length: u64, body: &mut Vec<u8>) -> io::Result<()> {
        if length > MAX_BODY_BYTES - body.len() as u64 {
            return Err(invalid(format!("the request's body is over {} MiB", MAX_BODY_BYTES >> 20)));
        }
        let length = length as usize;
        while self.input.len() < length {
            self.fill(length - self.input.len()).await?;
        }
        body.extend_from_slice(&self.input.split_to(length));
        Ok(())
    }

    async fn fill(&mut self, room: usize) -> io::Result<()> {
        // An idle connection gets no buffer. TLS may hold bytes that the socket no longer shows.
        if let Either::Left(socket) = &self.stream {
            socket.readable().await?;
        }
        self.input.reserve(room);
        match self.stream.read_buf(&mut self.input).await? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Resolves when the client has gone.
    pub async fn closed(&self) -> io::Error {
        match self.socket().peek(&mut [0]).await {
            Ok(0) => ErrorKind::UnexpectedEof.into(),
            Ok(_) => std::future::pending().await,
            Err(error) => error,
        }
    }

    /// `headers` is whole lines.
    pub async fn respond(&mut self, status: u16, content_type: &str, headers: &str, body: &str) -> io::Result<()> {
        let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Error");
        let length = body.len();
        let response = format!(
            "HTTP/1.1 {status} {reason}\r\ncontent-type: {content_type}\r\ncontent-length: {length}\r\n{headers}\r\n{body}"
        );
        send(&mut self.stream, response.as_bytes()).await
    }

    pub async fn start_events(&mut self, headers: &str) -> io::Result<()> {
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n{headers}\r\n"
        );
        send(&mut self.stream, head.as_bytes()).await
    }

    /// Lets the kernel put several writes into one packet. Switching it off sends what is held back.
    pub fn share_packets(&self, shared: bool) -> io::Result<()> {
        self.socket().set_nodelay(!shared)
    }

    /// Sends one event as one chunk, in one write.
    pub async fn event(&mut self, name: Option<&str>, data: &[&str]) -> io::Result<()> {
        let naming = name.map_or([""; 3], |name| ["event: ", name, "\n"]);
        let size = "data: \n\n".len() + naming.iter().chain(data).map(|piece| piece.len()).sum::<usize>();
        self.output.clear();
        let digits = (0..=size.ilog(16)).rev().map(|place| b"0123456789abcdef"[(size >> (4 * place)) & 15]);
        self.output.extend(digits);
        self.output.extend_from_slice(b"\r\n");
        for piece in naming.iter().chain(&["data: "]).chain(data) {
            self.output.extend_from_slice(piece.as_bytes());
        }
        self.output.extend_from_slice(b"\n\n\r\n");
        send(&mut self.stream, &self.output).await
    }

    pub async fn end_events(&mut self) -> io::Result<()> {
        send(&mut self.stream, b"0\r\n\r\n").await
    }
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

fn parse_request(input: &[u8]) -> Parsed<Request> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(input).map_err(invalid)? else {
        return Ok(httparse::Status::Partial);
    };
    let header = |name: &str| {
        let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(header.value))
    };
    let says = |name: &str, value: &str| header(name).is_some_and(|found| found.eq_ignore_ascii_case(value));
    let request = Request {
        method: head.method.unwrap_or_default().into(),
        path: head.path.and_then(|path| path.split('?').next()).unwrap_or_default().into(),
        routing_strategy: header("routing-strategy").map(String::from),
        closes: head.version == Some(0) || says("connection", "close"),
        body: Vec::new(),
        length: header("content-length")
            .map_or(Ok(0), |text| text.parse())
            .map_err(|_| invalid("bad content-length"))?,
        chunked: says("transfer-encoding", "chunked"),
        expects_continue: says("expect", "100-continue"),
    };
    Ok(httparse::Status::Complete((length, request)))
}
