//! What programs write, as text to store, search and quote. A log may be gigabytes, so none is read whole.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::redact;

const BLOCK_BYTES: u64 = 1 << 20;
const QUOTED_LINES: usize = 12;
const QUOTED_CHARS: usize = 300;

/// Only whole sequences, since a log may quote a prompt that holds a stray escape.
static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;:?]*[A-Za-z]").expect("a valid pattern"));

/// Without secrets, and without the colour codes that would split the words that `expect.logs` looks for.
pub fn text(written: &[u8]) -> String {
    redact::text(&COLOUR.replace_all(&String::from_utf8_lossy(written), ""))
}

/// Copies a log as [`text`] gives it.
pub fn copy(log: impl Read, out: &mut impl Write) -> io::Result<()> {
    each_block(log, |block| out.write_all(text(block).as_bytes()))
}

/// Drops the patterns that some line of the log matches.
pub fn strike_matching(log: impl Read, patterns: &mut Vec<Regex>) -> io::Result<()> {
    each_block(log, |block| {
        let block = String::from_utf8_lossy(block);
        patterns.retain(|pattern| !block.lines().any(|line| pattern.is_match(line)));
        Ok(())
    })
}

/// Blocks of whole lines. A line over a block's size is parted between words, so that no secret is.
fn each_block(log: impl Read, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let (mut log, mut block) = (BufReader::new(log), Vec::new());
    while log.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        for end in [b'\n', b' '] {
            if !block.ends_with(b"\n") {
                log.by_ref().take(BLOCK_BYTES).read_until(end, &mut block)?;
            }
        }
        take(&block)?;
        block.clear();
    }
    Ok(())
}

/// The whole lines within a file's last `bytes`.
pub fn tail(path: &Path, bytes: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut tail) = (BufReader::new(File::open(path)?), Vec::new());
    let skipped = file.get_ref().metadata()?.len().saturating_sub(bytes);
    if skipped > 0 {
        file.seek(SeekFrom::Start(skipped))?;
        file.skip_until(b'\n')?;
    }
    file.take(bytes).read_to_end(&mut tail)?;
    Ok(tail)
}

/// The end of a log, indented to stand under an error.
pub fn last_lines(log: &[u8]) -> String {
    let log = text(log);
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(QUOTED_LINES)..].iter().map(|line| format!("\n  | {}", shortened(line))).collect()
}

/// Cut between words.
fn shortened(line: &str) -> String {
    let Some((end, _)) = line.char_indices().nth(QUOTED_CHARS) else { return line.into() };
    let whole_words = line[..end].trim_end_matches(|c: char| !c.is_whitespace() && !matches!(c, '"' | '\'' | ','));
    format!("{whole_words}...")
}
