//! `records.arrow`: an Arrow IPC stream with one row per attempt.
//!
//! Batches are appended as requests finish, so a killed client leaves a file that is good up to its last whole batch.

mod columns;
#[cfg(feature = "parquet")]
pub mod parquet;
mod reader;

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use arrow_ipc::MetadataVersion;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::SchemaRef;
use brixbench_model::{Record, RecordsHeader};

pub use self::columns::Gaps;
pub use self::reader::{Frame, Reader, Tail};

/// A larger `append` is split, which keeps a reader's batches small and Arrow's 32-bit offsets in range.
const BATCH_BYTES: usize = 4 << 20;

pub struct Writer {
    path: PathBuf,
    schema: SchemaRef,
    stream: StreamWriter<BufWriter<File>>,
}

impl Writer {
    /// Replaces any file at `path`, and makes its folder.
    pub fn create(path: &Path, header: &RecordsHeader) -> Result<Self> {
        let attempt = || -> Result<Self> {
            if let Some(folder) = path.parent() {
                std::fs::create_dir_all(folder)?;
            }
            // A reader that has the old file open can then go on with it.
            if path.symlink_metadata().is_ok_and(|old| old.is_file()) {
                std::fs::remove_file(path)?;
            }
            let schema = columns::schema(serde_json::to_string(header)?)?;
            let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
            let mut stream = StreamWriter::try_new_with_options(BufWriter::new(File::create(path)?), &schema, options)?;
            stream.flush()?;
            Ok(Self { path: path.into(), schema, stream })
        };
        attempt().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The records are with the operating system when this returns, so they survive a kill.
    pub fn append(&mut self, mut records: &[Record]) -> Result<()> {
        let mut attempt = || -> Result<()> {
            while !records.is_empty() {
                let mut bytes = 0;
                let full = records.iter().position(|record| {
                    bytes +=
                        size_of::<Record>() + 4 * record.itl_us.len() + record.text.as_ref().map_or(0, String::len);
                    bytes >= BATCH_BYTES
                });
                let (batch, rest) = records.split_at(full.map_or(records.len(), |last| last + 1));
                self.stream.write(&columns::encode(&self.schema, batch)?)?;
                records = rest;
            }
            Ok(self.stream.flush()?)
        };
        attempt().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Writes the end marker. A file without one reads as a partial run.
    pub fn finish(mut self) -> Result<()> {
        let finished = self.stream.finish().and_then(|()| self.stream.flush());
        finished.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Joins the files of several clients that share one zero, under the first one's header.
///
/// Gives a sentence for each input that was missing, empty or cut. What such an input held is kept, and the output
/// gets no end marker, so that it reads as a partial run whenever it is analysed.
pub fn merge(inputs: &[PathBuf], clock_skew_bound_ns: Option<i64>, out: &Path) -> Result<Vec<String>> {
    if inputs.iter().any(|input| input == out) {
        bail!("{} cannot be both an input and the output of a merge", out.display());
    }
    let mut problems = Vec::new();
    let mut output = None;
    for input in inputs {
        let mut reader = match Reader::open(input) {
            Ok(reader) => reader,
            Err(error) => {
                problems.push(format!("{error:#}"));
                continue;
            }
        };
        let writer = match &mut output {
            Some(writer) => writer,
            None => {
                output.insert(Writer::create(out, &RecordsHeader { clock_skew_bound_ns, ..reader.header().clone() })?)
            }
        };
        while let Some(batch) = reader.next_batch() {
            writer.append(&batch)?;
        }
        if *reader.tail() != Tail::Complete {
            problems.push(format!("{} {}", input.display(), reader.tail()));
        }
    }
    match output {
        None => bail!("no client left any records: {}", problems.join("; ")),
        Some(writer) if problems.is_empty() => writer.finish()?,
        Some(_) => {}
    }
    Ok(problems)
}

/// A whole file at once. Use a [`Reader`] where it may be large.
pub fn read(path: &Path) -> Result<(RecordsHeader, Vec<Record>, Tail)> {
    let mut reader = Reader::open(path)?;
    let mut records = Vec::new();
    while let Some(batch) = reader.next_batch() {
        records.extend(batch);
    }
    Ok((reader.header().clone(), records, reader.tail().clone()))
}
