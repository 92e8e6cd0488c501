//! Records as a Parquet file, which data frame libraries open without being told how.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, BooleanArray, Float64Array, RecordBatch};
use arrow_schema::{Field, Schema};
use brixbench_model::{Record, RecordsHeader};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use super::columns::{self, HEADER_KEY};

/// A row group is held in memory until it is full.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// A column that is worked out from the records: its name, and a value for each.
pub type Derived = (&'static str, Vec<Option<f64>>);

/// Writes the columns of `records.arrow`, then the derived ones, then `simulated`.
pub fn write(
    header: &RecordsHeader,
    batches: impl Iterator<Item = Vec<Record>>,
    derive: impl Fn(&[Record]) -> Result<Vec<Derived>>,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let header_json = serde_json::to_string(header)?;
    let stored = columns::schema(header_json.clone())?;
    let table = |records: &[Record]| -> Result<RecordBatch> {
        let (_, mut arrays, _) = columns::encode(&stored, records)?.into_parts();
        let mut fields = stored.fields.to_vec();
        let mut add = |name: &str, array: ArrayRef| {
            fields.push(Arc::new(Field::new(name, array.data_type().clone(), true)));
            arrays.push(array);
        };
        for (name, values) in derive(records)? {
            add(name, Arc::new(Float64Array::from(values)));
        }
        add("simulated", Arc::new(BooleanArray::from(vec![header.simulation.is_some(); records.len()])));
        Ok(RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, stored.metadata.clone())), arrays)?)
    };
    // Arrow's readers find the header in the schema, and all others here.
    let properties = WriterProperties::builder()
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_key_value_metadata(Some(vec![KeyValue::new(HEADER_KEY.into(), header_json)]));
    let mut writer = ArrowWriter::try_new(out, table(&[])?.schema(), Some(properties.build()))?;
    for records in batches {
        writer.write(&table(&records)?)?;
    }
    writer.close()?;
    Ok(())
}
