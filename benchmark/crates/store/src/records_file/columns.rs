//! Records to Arrow columns and back. Only plain types are used, so that every data frame library reads them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::builder::{ListBuilder, MapBuilder, StringBuilder, UInt32Builder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt16Type, UInt32Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, RecordBatch, StringArray};
use arrow_buffer::{OffsetBuffer, ScalarBuffer};
use arrow_schema::{Field, Schema, SchemaRef};
use brixbench_model::{Failure, FailureClass, Record, RequestKind, RequestPhase};
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

/// The key of the schema's metadata that holds the file's header as JSON.
pub const HEADER_KEY: &str = "brixbench";

/// The gaps of a batch's records, still where the file has them. They are nearly all of its bytes.
#[derive(Clone, Debug)]
pub struct Gaps {
    values: ScalarBuffer<u32>,
    offsets: OffsetBuffer<i32>,
}

impl Gaps {
    /// Takes them out of records that are in memory already.
    pub fn take_from(records: &mut [Record]) -> Result<Self> {
        let count: usize = records.iter().map(|record| record.itl_us.len()).sum();
        ensure!(i32::try_from(count).is_ok(), "the records hold over {} gaps between tokens", i32::MAX);
        let offsets = OffsetBuffer::from_lengths(records.iter().map(|record| record.itl_us.len()));
        let mut values = Vec::with_capacity(count);
        records.iter_mut().for_each(|record| values.extend(std::mem::take(&mut record.itl_us)));
        Ok(Self { values: values.into(), offsets })
    }

    /// A copy in which each gap is this many times as long.
    pub fn stretched(&self, factor: f64) -> Self {
        let values = self.values.iter().map(|gap| (f64::from(*gap) * factor).round() as u32);
        Self { values: values.collect(), offsets: self.offsets.clone() }
    }

    #[inline]
    pub fn of(&self, row: usize) -> &[u32] {
        &self.values[self.span(row)]
    }

    #[inline]
    pub fn all(&self) -> &[u32] {
        &self.values
    }

    /// Where a record's gaps lie in [`Self::all`].
    #[inline]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }
}

pub fn schema(header_json: String) -> Result<SchemaRef> {
    let fields = columns(&[])?.into_iter().map(|(name, array)| Field::new(name, array.data_type().clone(), true));
    let metadata = HashMap::from([(HEADER_KEY.to_owned(), header_json)]);
    Ok(Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), metadata)))
}

pub fn encode(schema: &SchemaRef, records: &[Record]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema.clone(), columns(records)?.into_iter().map(|(_, array)| array).collect())?)
}

fn columns(records: &[Record]) -> Result<Vec<(&'static str, ArrayRef)>> {
    fn number<T: ArrowPrimitiveType>(records: &[Record], get: fn(&Record) -> Option<T::Native>) -> ArrayRef {
        Arc::new(records.iter().map(get).collect::<PrimitiveArray<T>>())
    }
    let time = |get| number::<Int64Type>(records, get);
    let count = |get| number::<UInt32Type>(records, get);
    let text =
        |get: fn(&Record) -> Option<&str>| Arc::new(records.iter().map(get).collect::<StringArray>()) as ArrayRef;
    let word =
        |get: fn(&Record) -> Option<String>| Arc::new(records.iter().map(get).collect::<StringArray>()) as ArrayRef;

    let gaps = UInt32Builder::with_capacity(records.iter().map(|record| record.itl_us.len()).sum());
    let mut itl = ListBuilder::with_capacity(gaps, records.len());
    let mut heard = ListBuilder::new(UInt32Builder::new());
    let mut headers = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for record in records {
        itl.values().append_slice(&record.itl_us);
        itl.append(true);
        heard.values().append_slice(&record.code_words_heard);
        heard.append(true);
        for (name, value) in &record.headers {
            headers.keys().append_value(name);
            headers.values().append_value(value);
        }
        headers.append(true)?;
    }
    let estimated: BooleanArray = records.iter().map(|record| Some(record.tokens_estimated)).collect();

    Ok(vec![
        ("id", number::<UInt64Type>(records, |r| Some(r.id))),
        ("phase", word(|r| Some(r.phase.to_string()))),
        ("client", count(|r| Some(r.client))),
        ("turn", count(|r| Some(r.turn))),
        ("scheduled_ns", time(|r| Some(r.scheduled_ns))),
        ("admitted_ns", time(|r| Some(r.admitted_ns))),
        ("sent_ns", time(|r| Some(r.sent_ns))),
        ("lag_ns", time(|r| Some(r.lag_ns))),
        ("first_chunk_ns", time(|r| r.first_chunk_ns)),
        ("first_token_ns", time(|r| r.first_token_ns)),
        ("first_answer_ns", time(|r| r.first_answer_ns)),
        ("last_token_ns", time(|r| r.last_token_ns)),
        ("end_ns", time(|r| Some(r.end_ns))),
        ("itl_us", Arc::new(itl.finish())),
        ("requested_input_tokens", count(|r| Some(r.requested_input_tokens))),
        ("input_tokens", count(|r| Some(r.input_tokens))),
        ("output_tokens", count(|r| Some(r.output_tokens))),
        ("tokens_estimated", Arc::new(estimated)),
        ("cached_tokens", count(|r| r.cached_tokens)),
        ("http_status", number::<UInt16Type>(records, |r| r.http_status)),
        ("finish_reason", text(|r| r.finish_reason.as_deref())),
        ("error_class", word(|r| r.failure.as_ref().map(|failure| failure.class.to_string()))),
        ("error_message", text(|r| r.failure.as_ref().map(|failure| failure.message.as_str()))),
        ("headers", Arc::new(headers.finish())),
        ("text", text(|r| r.text.as_deref())),
        ("requested_output_tokens", count(|r| r.requested_output_tokens)),
        ("first_chunk_tokens", count(|r| r.first_chunk_tokens)),
        ("hidden_tokens", count(|r| r.hidden_tokens)),
        ("connection", count(|r| r.connection)),
        ("class", text(|r| r.class.as_deref())),
        ("session", text(|r| r.session.as_deref())),
        ("chain", count(|r| r.chain)),
        ("session_requests", count(|r| r.session_requests)),
        ("hashed_tokens", count(|r| r.hashed_tokens)),
        ("ideal_cached_tokens", count(|r| r.ideal_cached_tokens)),
        ("prompt_key", number::<UInt64Type>(records, |r| r.prompt_key)),
        ("shared_key", number::<UInt64Type>(records, |r| r.shared_key)),
        ("shared_tokens", count(|r| r.shared_tokens)),
        ("code_word", count(|r| r.code_word)),
        ("code_words_heard", Arc::new(heard.finish())),
        ("kind", word(|r| Some(r.kind.to_string()))),
        ("input_sequences", count(|r| r.input_sequences)),
        ("generated_images", count(|r| r.generated_images)),
        ("fits_schema", Arc::new(records.iter().map(|record| record.fits_schema).collect::<BooleanArray>())),
    ])
}

/// Columns are found by name, since a release may write more or fewer. Those that are known must have their types.
pub fn check(found: &Schema) -> Result<()> {
    for (name, expected) in columns(&[])? {
        let has_type = |field: &Field| field.data_type() == expected.data_type();
        ensure!(found.field_with_name(name).ok().is_none_or(has_type), "its column {name} has another type");
    }
    decode(&RecordBatch::new_empty(Arc::new(found.clone()))).map(drop)
}

/// The records come without their gaps. The batch's schema must have passed [`check`].
pub fn decode(batch: &RecordBatch) -> Result<(Vec<Record>, Gaps)> {
    let mut records = vec![Record::default(); batch.num_rows()];
    let mut rows = Rows { batch, records: &mut records };
    rows.required::<UInt64Type>("id", |r| &mut r.id)?;
    rows.required::<UInt32Type>("client", |r| &mut r.client)?;
    rows.required::<UInt32Type>("turn", |r| &mut r.turn)?;
    rows.required::<Int64Type>("scheduled_ns", |r| &mut r.scheduled_ns)?;
    rows.required::<Int64Type>("admitted_ns", |r| &mut r.admitted_ns)?;
    rows.required::<Int64Type>("sent_ns", |r| &mut r.sent_ns)?;
    rows.required::<Int64Type>("lag_ns", |r| &mut r.lag_ns)?;
    rows.optional::<Int64Type>("first_chunk_ns", |r| &mut r.first_chunk_ns);
    rows.optional::<Int64Type>("first_token_ns", |r| &mut r.first_token_ns);
    rows.optional::<Int64Type>("first_answer_ns", |r| &mut r.first_answer_ns);
    rows.optional::<Int64Type>("last_token_ns", |r| &mut r.last_token_ns);
    rows.required::<Int64Type>("end_ns", |r| &mut r.end_ns)?;
    rows.required::<UInt32Type>("requested_input_tokens", |r| &mut r.requested_input_tokens)?;
    rows.required::<UInt32Type>("input_tokens", |r| &mut r.input_tokens)?;
    rows.required::<UInt32Type>("output_tokens", |r| &mut r.output_tokens)?;
    rows.optional::<UInt32Type>("cached_tokens", |r| &mut r.cached_tokens);
    rows.optional::<UInt16Type>("http_status", |r| &mut r.http_status);
    rows.optional::<UInt32Type>("requested_output_tokens", |r| &mut r.requested_output_tokens);
    rows.optional::<UInt32Type>("first_chunk_tokens", |r| &mut r.first_chunk_tokens);
    rows.optional::<UInt32Type>("hidden_tokens", |r| &mut r.hidden_tokens);
    rows.optional::<UInt32Type>("connection", |r| &mut r.connection);
    rows.optional::<UInt32Type>("chain", |r| &mut r.chain);
    rows.optional::<UInt32Type>("session_requests", |r| &mut r.session_requests);
    rows.optional::<UInt32Type>("hashed_tokens", |r| &mut r.hashed_tokens);
    rows.optional::<UInt32Type>("ideal_cached_tokens", |r| &mut r.ideal_cached_tokens);
    rows.optional::<UInt64Type>("prompt_key", |r| &mut r.prompt_key);
    rows.optional::<UInt64Type>("shared_key", |r| &mut r.shared_key);
    rows.optional::<UInt32Type>("shared_tokens", |r| &mut r.shared_tokens);
    rows.optional::<UInt32Type>("code_word", |r| &mut r.code_word);
    rows.optional::<UInt32Type>("input_sequences", |r| &mut r.input_sequences);
    rows.optional::<UInt32Type>("generated_images", |r| &mut r.generated_images);

    let strings = |name| column(batch, name).map(|array| array.as_string::<i32>());
    let (phase, finish_reason, text) = (strings("phase")?, strings("finish_reason")?, strings("text")?);
    let (error_class, error_message) = (strings("error_class")?, strings("error_message")?);
    let (class, session, kind) = (strings("class").ok(), strings("session").ok(), strings("kind").ok());
    let fits_schema = batch.column_by_name("fits_schema").map(|array| array.as_boolean());
    let estimated = column(batch, "tokens_estimated")?.as_boolean();
    let itl = column(batch, "itl_us")?.as_list::<i32>();
    let gaps =
        Gaps { values: itl.values().as_primitive::<UInt32Type>().values().clone(), offsets: itl.offsets().clone() };
    let heard = batch.column_by_name("code_words_heard").map(|array| array.as_list::<i32>());
    let headers = column(batch, "headers")?.as_map();
    let (names, values) = (headers.keys().as_string::<i32>(), headers.values().as_string::<i32>());

    for (row, record) in records.iter_mut().enumerate() {
        let owned = |column: &StringArray| column.is_valid(row).then(|| column.value(row).to_owned());
        let span = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        record.phase = RequestPhase::deserialize(StrDeserializer::<Error>::new(phase.value(row)))?;
        if let Some(kind) = kind {
            record.kind = RequestKind::deserialize(StrDeserializer::<Error>::new(kind.value(row)))?;
        }
        record.fits_schema = fits_schema.filter(|fits| fits.is_valid(row)).map(|fits| fits.value(row));
        record.tokens_estimated = estimated.value(row);
        if let Some(heard) = heard {
            let words = heard.values().as_primitive::<UInt32Type>().values();
            record.code_words_heard = words[span(heard.value_offsets())].to_vec();
        }
        record.finish_reason = owned(finish_reason);
        record.failure = owned(error_class).map(|class| Failure {
            class: FailureClass::deserialize(StrDeserializer::<Error>::new(&class)).unwrap_or(FailureClass::Unknown),
            message: owned(error_message).unwrap_or_default(),
        });
        record.headers =
            span(headers.value_offsets()).map(|at| (names.value(at).to_owned(), values.value(at).to_owned())).collect();
        record.text = owned(text);
        record.class = class.and_then(owned);
        record.session = session.and_then(owned);
    }
    Ok((records, gaps))
}

fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).with_context(|| format!("no column {name}"))
}

struct Rows<'a> {
    batch: &'a RecordBatch,
    records: &'a mut [Record],
}

impl Rows<'_> {
    fn required<T: ArrowPrimitiveType>(&mut self, name: &str, field: fn(&mut Record) -> &mut T::Native) -> Result<()> {
        let array = column(self.batch, name)?.as_primitive::<T>();
        ensure!(array.null_count() == 0, "a null in {name}");
        self.records.iter_mut().zip(array.values()).for_each(|(record, value)| *field(record) = *value);
        Ok(())
    }

    fn optional<T: ArrowPrimitiveType>(&mut self, name: &str, field: fn(&mut Record) -> &mut Option<T::Native>) {
        let Some(array) = self.batch.column_by_name(name).filter(|array| array.null_count() < array.len()) else {
            return;
        };
        self.records.iter_mut().zip(array.as_primitive::<T>()).for_each(|(record, value)| *field(record) = value);
    }
}
