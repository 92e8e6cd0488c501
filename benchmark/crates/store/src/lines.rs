//! Text of any size, with LF at the end of every line.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytes;

use crate::files;

/// Opens a file that may be compressed, as UTF-8 or as UTF-16 with a byte order mark.
pub fn open(path: &Path) -> Result<impl Read + use<>> {
    let file = files::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(of(DecodeReaderBytes::new(file)))
}

pub fn of(text: impl Read) -> impl Read {
    LineFeeds { text, follows_cr: false }
}

struct LineFeeds<R> {
    text: R,
    follows_cr: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (length, mut kept) = (self.text.read(buffer)?, 0);
            if length == 0 || !(self.follows_cr || memchr::memchr(b'\r', &buffer[..length]).is_some()) {
                return Ok(length);
            }
            for position in 0..length {
                let byte = buffer[position];
                if !(std::mem::replace(&mut self.follows_cr, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
