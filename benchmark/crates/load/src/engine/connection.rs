//! A connection to the server, plain or TLS. As with its [`Socket`], no call blocks.

use std::io::{self, Read, Write};

use rustls::ClientConnection;

use super::socket::{Readiness, Socket, would_block};

pub struct Connection {
    /// Among all that this client has opened.
    pub number: u32,
    /// Which of the addresses it goes to.
    pub address: usize,
    pub socket: Socket,
    tls: Option<Box<ClientConnection>>,
}

impl Connection {
    pub fn new(socket: Socket, address: usize, tls: Option<ClientConnection>) -> Self {
        Self { number: 0, address, socket, tls: tls.map(Box::new) }
    }

    pub fn shake_hands(&mut self) -> io::Result<()> {
        loop {
            self.flush()?;
            let Some(tls) = self.tls.as_deref_mut().filter(|tls| tls.is_handshaking()) else { return Ok(()) };
            if decrypt(tls, &mut self.socket)? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection"));
            }
        }
    }

    /// Goes on after the bytes that are already `written`, and adds to that count.
    pub fn write(&mut self, bytes: &[u8], written: &mut usize) -> io::Result<()> {
        loop {
            self.flush()?;
            *written += match (&bytes[*written..], &mut self.tls) {
                ([], _) => return Ok(()),
                (rest, Some(tls)) => progress(tls.writer().write(rest))?,
                (rest, None) => progress(self.socket.write(rest))?,
            };
        }
    }

    /// Gives the length read, which is 0 at the end.
    pub fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(space) };
        loop {
            match tls.reader().read(space) {
                outcome if would_block(&outcome) => decrypt(tls, &mut self.socket)?,
                // Many servers close TLS without a farewell. A cut reply shows in its own framing.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(0),
                outcome => return outcome,
            };
        }
    }

    /// An idle connection with anything to read, its end included, is of no more use.
    pub fn is_quiet(&mut self) -> bool {
        self.socket.expect(Readiness::End);
        would_block(&self.read(&mut [0]))
    }

    /// Only TLS holds bytes back.
    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_deref_mut().filter(|tls| tls.wants_write()) {
            progress(tls.write_tls(&mut self.socket))?;
        }
        Ok(())
    }
}

/// Gives the number of bytes that it took from the socket.
fn decrypt(tls: &mut ClientConnection, socket: &mut Socket) -> io::Result<usize> {
    let length = tls.read_tls(socket)?;
    tls.process_new_packets().map_err(|error| {
        // The server is told why, if it still listens.
        let _ = tls.write_tls(socket);
        io::Error::new(io::ErrorKind::InvalidData, error)
    })?;
    Ok(length)
}

fn progress(written: io::Result<usize>) -> io::Result<usize> {
    written.and_then(|length| if length == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(length) })
}
