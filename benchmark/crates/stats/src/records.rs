//! Records in, from either kind of file, and records out as text.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::Result;
use brixbench_model::files;
use brixbench_model::record::{Record, RecordsHeader};
use brixbench_model::records_file::{Reader, Tail};
use brixbench_model::text::csv_cell;
use serde::Serialize;

use crate::vllm;

/// Yields the records of `records.arrow` or of a `--save-detailed` result file. Ask [`Self::finish`] how that went.
pub(crate) struct Source {
    pub header: RecordsHeader,
    batch: std::vec::IntoIter<Record>,
    reader: Option<Reader>,
    error: Option<anyhow::Error>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let mut start = [0; 4];
        let has_arrow_mark =
            File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == [0xff; 4];
        let (header, records, reader) = if has_arrow_mark || path.extension().is_some_and(|ending| ending == "arrow") {
            let reader = Reader::open(path)?;
            (reader.header().clone(), Vec::new(), Some(reader))
        } else {
            let (header, records) = vllm::read_records(path)?;
            (header, records, None)
        };
        Ok(Self { header, batch: records.into_iter(), reader, error: None })
    }

    pub fn finish(self) -> Result<Tail> {
        self.error.map_or(Ok(self.reader.map_or(Tail::Complete, |reader| reader.tail().clone())), Err)
    }
}

impl Iterator for Source {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        while self.batch.len() == 0 {
            self.batch =
                self.reader.as_mut()?.next_batch().map_err(|error| self.error = Some(error)).ok()??.into_iter();
        }
        self.batch.next()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum RecordsFormat {
    Csv,
    JsonLines,
}

/// Writes every record of `input`, warm-up included, under the column names of `records.arrow`.
pub fn export_records(input: &Path, format: RecordsFormat, out: &Path) -> Result<()> {
    let mut source = Source::open(input)?;
    let simulated = source.header.simulation.is_some();
    files::write_with(out, |file| {
        match format {
            RecordsFormat::Csv => write_csv(&mut source, simulated, file)?,
            RecordsFormat::JsonLines => write_json_lines(&mut source, simulated, file)?,
        }
        source.finish().map(drop).map_err(io::Error::other)
    })
}

fn write_json_lines(records: &mut Source, simulated: bool, out: &mut impl Write) -> io::Result<()> {
    for record in records {
        let row = Row::new(&record, simulated, &record.itl_us, Headers(&record.headers), |text| text.into());
        serde_json::to_writer(&mut *out, &row)?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

/// The two lists are JSON within their cells.
fn write_csv(records: &mut Source, simulated: bool, out: &mut impl Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    for record in records {
        let (gaps, headers) =
            (serde_json::to_string(&record.itl_us)?, serde_json::to_string(&Headers(&record.headers))?);
        csv.serialize(Row::new(&record, simulated, gaps, headers, |text| csv_cell(text).into()))?;
    }
    csv.flush()
}

struct Headers<'a>(&'a [(String, String)]);

impl Serialize for Headers<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

#[derive(Serialize)]
struct Row<Gaps, Headers> {
    id: u64,
    phase: &'static str,
    client: u32,
    turn: u32,
    scheduled_ns: i64,
    admitted_ns: i64,
    sent_ns: i64,
    lag_ns: i64,
    first_chunk_ns: Option<i64>,
    first_token_ns: Option<i64>,
    first_answer_ns: Option<i64>,
    last_token_ns: Option<i64>,
    end_ns: i64,
    itl_us: Gaps,
    requested_input_tokens: u32,
    input_tokens: u32,
    output_tokens: u32,
    tokens_estimated: bool,
    cached_tokens: Option<u32>,
    http_status: Option<u16>,
    finish_reason: Option<String>,
    error_class: Option<&'static str>,
    error_message: Option<String>,
    headers: Headers,
    text: Option<String>,
    simulated: bool,
}

impl<Gaps, Headers> Row<Gaps, Headers> {
    fn new(record: &Record, simulated: bool, itl_us: Gaps, headers: Headers, cell: fn(&str) -> String) -> Self {
        Self {
            id: record.id,
            phase: record.phase.name(),
            client: record.client,
            turn: record.turn,
            scheduled_ns: record.scheduled_ns,
            admitted_ns: record.admitted_ns,
            sent_ns: record.sent_ns,
            lag_ns: record.lag_ns,
            first_chunk_ns: record.first_chunk_ns,
            first_token_ns: record.first_token_ns,
            first_answer_ns: record.first_answer_ns,
            last_token_ns: record.last_token_ns,
            end_ns: record.end_ns,
            itl_us,
            requested_input_tokens: record.requested_input_tokens,
            input_tokens: record.input_tokens,
            output_tokens: record.output_tokens,
            tokens_estimated: record.tokens_estimated,
            cached_tokens: record.cached_tokens,
            http_status: record.http_status,
            finish_reason: record.finish_reason.as_deref().map(cell),
            error_class: record.failure.as_ref().map(|failure| failure.class.name()),
            error_message: record.failure.as_ref().map(|failure| cell(&failure.message)),
            headers,
            text: record.text.as_deref().map(cell),
            simulated,
        }
    }
}
