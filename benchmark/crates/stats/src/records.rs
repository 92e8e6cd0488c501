//! Records in, from either kind of file, and records out as text.

#[cfg(feature = "parquet")]
pub mod parquet;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::Result;
use brixbench_model::display::csv_cell;
use brixbench_model::{JsonObject, Record, RecordsHeader};
use brixbench_store::files;
use brixbench_store::records_file::Reader;
use serde::Serialize;
use serde_json::Value;

use crate::vllm;

/// Yields the records of `records.arrow` or of a `--save-detailed` result file.
pub(crate) struct Records {
    pub header: RecordsHeader,
    /// All the records of a result file.
    pub batch: std::vec::IntoIter<Record>,
    pub reader: Option<Reader>,
}

impl Records {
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
        Ok(Self { header, batch: records.into_iter(), reader })
    }
}

impl Iterator for Records {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        while self.batch.len() == 0 {
            self.batch = self.reader.as_mut()?.next_batch()?.into_iter();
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
    let source = Records::open(input)?;
    let simulated = source.header.simulation.is_some();
    files::write_with(out, |file| {
        let mut rows = source.map(|record| Row { record, simulated });
        match format {
            RecordsFormat::Csv => write_csv(rows, file),
            RecordsFormat::JsonLines => rows.try_for_each(|row| writeln!(file, "{}", serde_json::to_string(&row)?)),
        }
    })
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    record: Record,
    simulated: bool,
}

/// The lists and the headers are JSON within their cells.
fn write_csv(rows: impl Iterator<Item = Row>, out: &mut impl Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    for (index, mut row) in rows.enumerate() {
        // The gaps are nearly all of a file, so they go to text directly.
        let gaps = serde_json::to_string(&std::mem::take(&mut row.record.itl_us))?;
        let mut cells: JsonObject = serde_json::from_value(serde_json::to_value(row)?)?;
        cells["itl_us"] = gaps.into();
        if index == 0 {
            csv.write_record(cells.keys())?;
        }
        csv.write_record(cells.values().map(|cell| match cell {
            Value::Null => String::new(),
            Value::String(text) => csv_cell(text).into_owned(),
            other => other.to_string(),
        }))?;
    }
    csv.flush()
}
