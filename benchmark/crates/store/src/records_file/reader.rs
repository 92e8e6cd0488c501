//! Reads a records file batch by batch. It is not mapped, since another program may cut it or write over it.
//!
//! The framing is read here and not by Arrow's `StreamReader`, which believes the lengths in a damaged file and cannot
//! tell a finished stream from one that was cut between two batches.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_buffer::Buffer;
use arrow_ipc::reader::read_record_batch;
use arrow_schema::{DataType, SchemaRef};
use brixbench_model::{Record, RecordsHeader};

use super::columns::{self, Gaps, HEADER_KEY};

const CONTINUATION: [u8; 4] = [0xff; 4];
/// That marker and a length stand before each message.
const PREFIX_BYTES: u64 = 8;
const MAX_METADATA_BYTES: u64 = 16 << 20;
const MAX_BATCH_BYTES: u64 = 1 << 30;

/// How a file ends. It displays as the rest of a sentence that begins with the file's name.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Tail {
    #[display("is complete")]
    Complete,
    /// There is no end marker: the writer was killed or is still at work, or a copy stopped short.
    #[display("is cut short after byte {good_bytes}")]
    Cut { good_bytes: u64 },
    #[display("is damaged after byte {good_bytes} ({cause})")]
    Damaged { good_bytes: u64, cause: String },
}

pub struct Reader {
    messages: Messages,
    schema: SchemaRef,
    header: RecordsHeader,
    /// The header as it is stored tells this file from another that is written over it.
    stored_header: Buffer,
    tail: Tail,
    ended: bool,
}

/// One batch, not yet decoded. Several threads can each decode their own.
pub struct Frame {
    position: u64,
    schema: SchemaRef,
    metadata: Buffer,
    body: Buffer,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let attempt = || -> Result<Self> {
            let mut messages = Messages::of(path)?;
            let metadata = match messages.metadata() {
                Ok(metadata) => metadata,
                Err(Stop::Cut) if messages.at_opening.len() == 0 => bail!("it is empty"),
                Err(Stop::Cut) => bail!("it ends inside its header"),
                Err(Stop::End | Stop::Damaged(_)) => bail!("it is not an Arrow IPC stream of brixbench records"),
            };
            let found = arrow_ipc::convert::try_schema_from_flatbuffer_bytes(&metadata)?;
            let json = found.metadata.get(HEADER_KEY).context("it is an Arrow stream, but not of brixbench records")?;
            let header = serde_json::from_str(json).context("its header is not valid")?;
            ensure!(found.fields.iter().all(|field| is_plain(field.data_type())), "it has a column of an unknown kind");
            columns::check(&found)?;
            let schema = Arc::new(found);
            let tail = Tail::Cut { good_bytes: messages.position };
            Ok(Self { messages, schema, header, stored_header: metadata, tail, ended: false })
        };
        attempt().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn header(&self) -> &RecordsHeader {
        &self.header
    }

    /// Known once [`Self::next_batch`] has given `None`.
    pub fn tail(&self) -> &Tail {
        &self.tail
    }

    /// `None` at the end of what is readable. A cut or damaged tail is no error; see [`Self::tail`].
    pub fn next_batch(&mut self) -> Option<Vec<Record>> {
        match self.next_frame()?.decode() {
            Ok((mut records, gaps)) => {
                records.iter_mut().enumerate().for_each(|(row, record)| record.itl_us = gaps.of(row).into());
                Some(records)
            }
            Err(tail) => {
                (self.tail, self.ended) = (tail, true);
                None
            }
        }
    }

    /// The tail knows nothing of damage that only decoding a frame shows.
    pub fn next_frame(&mut self) -> Option<Frame> {
        if self.ended {
            return None;
        }
        let good_bytes = self.messages.position;
        self.tail = match self.read_frame() {
            Ok(frame) => return Some(frame),
            Err(Stop::End) => match self.messages.bytes(1) {
                Ok(_) => Tail::Damaged { good_bytes, cause: "there is more after the end marker".into() },
                Err(_) => Tail::Complete,
            },
            Err(Stop::Cut) => Tail::Cut { good_bytes },
            Err(Stop::Damaged(cause)) => Tail::Damaged { good_bytes, cause: format!("{cause:#}") },
        };
        if self.messages.was_rewritten(&self.stored_header) {
            self.tail = Tail::Damaged { good_bytes: 0, cause: "it was changed while it was being read".into() };
        }
        self.ended = true;
        None
    }

    fn read_frame(&mut self) -> Result<Frame, Stop> {
        let (position, metadata) = (self.messages.position, self.messages.metadata()?);
        let length = u64::try_from(parse(&metadata)?.0.bodyLength()).ok().filter(|length| *length <= MAX_BATCH_BYTES);
        let body = self.messages.bytes(length.context("a batch is over 1 GiB")?)?;
        Ok(Frame { position, schema: self.schema.clone(), metadata, body })
    }
}

impl Frame {
    /// How many records it claims to hold, as far as its size bears that out.
    pub fn most_records(&self) -> usize {
        let claimed = parse(&self.metadata).map_or(0, |(_, batch)| batch.length() as usize);
        claimed.min(self.body.len() / size_of::<u64>())
    }

    /// The records without their gaps, and the gaps; or the tail that the file then has.
    pub fn decode(&self) -> Result<(Vec<Record>, Gaps), Tail> {
        let attempt = || {
            let (message, batch) = parse(&self.metadata)?;
            check_layout(&self.schema, batch)?;
            let (schema, version) = (self.schema.clone(), message.version());
            columns::decode(&read_record_batch(&self.body, batch, schema, &HashMap::new(), None, &version)?)
        };
        attempt().map_err(|cause| Tail::Damaged { good_bytes: self.position, cause: format!("{cause:#}") })
    }
}

fn parse(metadata: &[u8]) -> Result<(arrow_ipc::Message<'_>, arrow_ipc::RecordBatch<'_>)> {
    let message = arrow_ipc::root_as_message(metadata).map_err(|_| anyhow!("a message is not valid"))?;
    Ok((message, message.header_as_record_batch().context("a message is not a batch")?))
}

/// The types whose layout [`check_layout`] knows.
fn is_plain(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(child) | DataType::Map(child, _) => is_plain(child.data_type()),
        DataType::Struct(children) => children.iter().all(|child| is_plain(child.data_type())),
        other => other.is_integer() || other.is_floating() || matches!(other, DataType::Boolean | DataType::Utf8),
    }
}

/// Arrow validates a batch, but panics on the way when a null bitmap is too short or offsets are not whole.
fn check_layout(schema: &SchemaRef, batch: arrow_ipc::RecordBatch<'_>) -> Result<()> {
    const MISFIT: &str = "a batch's lengths do not fit its columns";
    ensure!(batch.compression().is_none(), "a batch is compressed");
    let mut nodes = batch.nodes().context(MISFIT)?.iter();
    let mut buffers = batch.buffers().context(MISFIT)?.iter().map(|buffer| buffer.length());
    let mut pending: Vec<&DataType> = schema.fields.iter().rev().map(|field| field.data_type()).collect();
    while let Some(data_type) = pending.pop() {
        let (node, bitmap) = nodes.next().zip(buffers.next()).context(MISFIT)?;
        ensure!((0..=MAX_BATCH_BYTES as i64).contains(&node.length()), MISFIT);
        ensure!((0..=node.length()).contains(&node.null_count()), MISFIT);
        ensure!(node.null_count() == 0 || bitmap.saturating_mul(8) >= node.length(), MISFIT);
        let widths: &[i64] = match data_type {
            DataType::Utf8 => &[4, 1],
            DataType::List(child) | DataType::Map(child, _) => {
                pending.push(child.data_type());
                &[4]
            }
            DataType::Struct(children) => {
                pending.extend(children.iter().rev().map(|child| child.data_type()));
                &[]
            }
            other => &[other.primitive_width().unwrap_or(1) as i64],
        };
        for width in widths {
            ensure!(buffers.next().is_some_and(|length| length % width == 0), MISFIT);
        }
    }
    Ok(())
}

enum Stop {
    End,
    Cut,
    Damaged(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(cause: anyhow::Error) -> Self {
        Self::Damaged(cause)
    }
}

struct Messages {
    file: BufReader<File>,
    /// What is appended later is not read.
    at_opening: Metadata,
    position: u64,
}

impl Messages {
    fn of(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a plain file");
        let file = File::open(path)?;
        Ok(Self { at_opening: file.metadata()?, file: BufReader::new(file), position: 0 })
    }

    /// A client that is still at work only appends.
    fn was_rewritten(&self, header: &[u8]) -> bool {
        let (file, mut found) = (self.file.get_ref(), vec![0; header.len()]);
        let Ok(now) = file.metadata() else { return true };
        let is_touched = now.len() != self.at_opening.len() || now.modified().ok() != self.at_opening.modified().ok();
        let has_header = file.read_exact_at(&mut found, PREFIX_BYTES).is_ok() && found == header;
        is_touched && !(now.len() > self.at_opening.len() && has_header)
    }

    fn metadata(&mut self) -> Result<Buffer, Stop> {
        if *self.bytes(4)? != CONTINUATION {
            return Err(anyhow!("no message starts there").into());
        }
        match self.bytes(4)?.iter().rev().fold(0, |length, byte| length << 8 | u64::from(*byte)) {
            0 => Err(Stop::End),
            length if length > MAX_METADATA_BYTES => Err(anyhow!("a message's length is not plausible").into()),
            length => self.bytes(length),
        }
    }

    fn bytes(&mut self, length: u64) -> Result<Buffer, Stop> {
        if length > self.at_opening.len() - self.position {
            return Err(Stop::Cut);
        }
        let mut bytes = Vec::with_capacity(length as usize);
        let read = (&mut self.file).take(length).read_to_end(&mut bytes).context("it cannot be read")?;
        self.position += length;
        if read as u64 == length { Ok(Buffer::from_vec(bytes)) } else { Err(Stop::Cut) }
    }
}
