//! Reads a records file batch by batch.
//!
//! The framing is read here and not by Arrow's `StreamReader`, which believes the lengths in a damaged file and cannot
//! tell a finished stream from one that was cut between two batches.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, SchemaRef};
use brixbench_model::{Record, RecordsHeader};

use super::{HEADER_KEY, columns};

const CONTINUATION: [u8; 4] = [0xff; 4];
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
    path: PathBuf,
    messages: Messages,
    schema: SchemaRef,
    header: RecordsHeader,
    tail: Tail,
    ended: bool,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let attempt = || -> Result<Self> {
            let mut messages = Messages { file: BufReader::new(File::open(path)?), position: 0 };
            let metadata = match messages.metadata() {
                Ok(metadata) => metadata,
                Err(Stop::Io(error)) => return Err(error.into()),
                Err(Stop::Cut) if messages.position == 0 => bail!("it is empty"),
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
            Ok(Self { path: path.into(), messages, schema, header, tail, ended: false })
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
    pub fn next_batch(&mut self) -> Result<Option<Vec<Record>>> {
        if self.ended {
            return Ok(None);
        }
        let good_bytes = self.messages.position;
        self.tail = match self.read_batch() {
            Ok(records) => return Ok(Some(records)),
            Err(Stop::Io(error)) => return Err(error).with_context(|| format!("cannot read {}", self.path.display())),
            Err(Stop::End) => match self.messages.bytes(1) {
                Ok(_) => Tail::Damaged { good_bytes, cause: "there is more after the end marker".into() },
                Err(_) => Tail::Complete,
            },
            Err(Stop::Cut) => Tail::Cut { good_bytes },
            Err(Stop::Damaged(cause)) => Tail::Damaged { good_bytes, cause: format!("{cause:#}") },
        };
        self.ended = true;
        Ok(None)
    }

    fn read_batch(&mut self) -> Result<Vec<Record>, Stop> {
        let metadata = self.messages.metadata()?;
        let message = arrow_ipc::root_as_message(&metadata).map_err(|_| anyhow!("a message is not valid"))?;
        let batch = message.header_as_record_batch().context("a message is not a batch")?;
        let length = u64::try_from(message.bodyLength()).ok().filter(|length| *length <= MAX_BATCH_BYTES);
        let body = Buffer::from_vec(self.messages.bytes(length.context("a batch is over 1 GiB")?)?);
        check_layout(&self.schema, batch)?;
        let (schema, version) = (self.schema.clone(), message.version());
        let batch = arrow_ipc::reader::read_record_batch(&body, batch, schema, &HashMap::new(), None, &version);
        Ok(columns::decode(&batch.map_err(anyhow::Error::from)?)?)
    }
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
    Io(io::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(cause: anyhow::Error) -> Self {
        Self::Damaged(cause)
    }
}

struct Messages {
    file: BufReader<File>,
    position: u64,
}

impl Messages {
    fn metadata(&mut self) -> Result<Vec<u8>, Stop> {
        if self.bytes(4)? != CONTINUATION {
            return Err(anyhow!("no message starts there").into());
        }
        match self.bytes(4)?.iter().rev().fold(0, |length, byte| length << 8 | u64::from(*byte)) {
            0 => Err(Stop::End),
            length if length > MAX_METADATA_BYTES => Err(anyhow!("a message's length is not plausible").into()),
            length => self.bytes(length),
        }
    }

    /// Memory grows with what is really there, whatever length was claimed.
    fn bytes(&mut self, length: u64) -> Result<Vec<u8>, Stop> {
        let mut bytes = Vec::with_capacity(length.min(2 * super::BATCH_BYTES as u64) as usize);
        self.position += self.file.by_ref().take(length).read_to_end(&mut bytes).map_err(Stop::Io)? as u64;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(Stop::Cut) }
    }
}
