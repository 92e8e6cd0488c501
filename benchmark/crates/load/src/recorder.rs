//! Completes finished requests and appends them to the records file, away from the threads that read streams.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use anyhow::Result;
use brixbench_api::probe::code_words;
use brixbench_api::{chunk, pooling};
use brixbench_model::{FailureClass, Record};
use brixbench_store::records_file::Writer;
use brixbench_store::redact;

use crate::Control;
use crate::engine::Finished;
use crate::response::failure;
use crate::tokenizer::Tokenizer;

const FLUSH_EVERY: Duration = Duration::from_millis(200);

pub struct Recorder {
    pub tokenizer: Tokenizer,
    pub keeps_text: bool,
    /// Any reply may hold a probe's word, and not only another probe's.
    pub listens_for_code_words: bool,
    pub control: Control,
}

impl Recorder {
    /// Runs until every sender has gone, and says whether a request was cancelled. Unparking the thread makes it look
    /// at once.
    pub fn drain(&self, finished: &Receiver<Finished>, zero_ns: i64, writer: &mut Writer) -> Result<bool> {
        let mut seen = BTreeSet::new();
        let mut batch = Vec::new();
        loop {
            match finished.try_recv() {
                Ok(finished) => {
                    let record = self.complete(finished, zero_ns);
                    if let Some(failure) = record.failure.as_ref().filter(|failure| seen.insert(failure.class))
                        && !matches!(failure.class, FailureClass::Cancelled | FailureClass::Disconnected)
                    {
                        let class = record.class.as_ref().map(|class| format!(" of class {class}")).unwrap_or_default();
                        self.control.warn(format!("request {}{class} failed: {}", record.id, failure.message));
                    }
                    batch.push(record);
                    if batch.len() == 4096 {
                        writer.append(&std::mem::take(&mut batch))?;
                    }
                }
                Err(TryRecvError::Empty) => {
                    writer.append(&std::mem::take(&mut batch))?;
                    std::thread::park_timeout(FLUSH_EVERY);
                }
                Err(TryRecvError::Disconnected) => {
                    return writer.append(&batch).map(|()| seen.contains(&FailureClass::Cancelled));
                }
            }
        }
    }

    pub fn complete(&self, finished: Finished, zero_ns: i64) -> Record {
        let Finished { mut record, texts, mut uncounted, api, asked } = finished;
        if let Some((_, wanted)) = asked.inputs.filter(|_| record.failure.is_none()) {
            match pooling::read(api, &texts.unread, wanted) {
                Ok(Some(tokens)) => (record.input_tokens, record.tokens_estimated, uncounted) = (tokens, false, None),
                Ok(None) => {}
                Err(reason) => {
                    let error = chunk::error_in(&texts.unread).map(|message| failure(FailureClass::Server, message));
                    record.failure = Some(error.unwrap_or_else(|| failure(FailureClass::Malformed, reason)));
                }
            }
        }
        if let Some(schema) = asked.schema.filter(|_| record.failure.is_none()) {
            record.fits_schema = schema.fits(&texts, record.has_met_a_limit());
        }
        if let Some(recorded) = uncounted.filter(|_| record.failure.is_none()) {
            record.input_tokens = self.tokenizer.estimate_prompt(api, recorded.body.get());
        }
        if record.tokens_estimated && record.last_token_ns.is_some() && api.generates() {
            record.output_tokens = self.tokenizer.estimate_reply(&texts, record.itl_us.len() as u32 + 1);
        }
        record.text = self.keeps_text.then(|| redact::scrub(&texts.answer));
        if self.listens_for_code_words {
            let heard: BTreeSet<_> = [&texts.answer, &texts.other].into_iter().flat_map(|it| code_words(it)).collect();
            record.code_words_heard = heard.into_iter().collect();
        }
        for (name, value) in &mut record.headers {
            *value = redact::named(name, value);
        }
        let always = [&mut record.scheduled_ns, &mut record.admitted_ns, &mut record.sent_ns, &mut record.end_ns];
        let streamed = [
            &mut record.first_chunk_ns,
            &mut record.first_token_ns,
            &mut record.first_answer_ns,
            &mut record.last_token_ns,
        ];
        for time_ns in always.into_iter().chain(streamed.into_iter().flatten()) {
            *time_ns -= zero_ns;
        }
        record
    }
}
