//! The result file: the metrics, then vLLM's per-request arrays, which are streamed because they can be huge.

use brixbench_model::{LoadClass, Metrics, RequestPhase};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::columns::{Columns, seconds};
use crate::sessions;

pub(crate) struct ResultFile<'a> {
    pub metrics: &'a Metrics,
    pub columns: &'a Columns,
    pub detailed: bool,
    pub classes: &'a [LoadClass],
}

impl Serialize for ResultFile<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let c = self.columns;
        let mut rows = c.rows(Some(RequestPhase::Measured));
        rows.sort_by_cached_key(|&row| (c.details[row].session(), c.details[row].chain, c.details[row].turn));
        let rows = || rows.iter().copied();
        // As in vLLM, a failure has zeros and an error.
        let since_sent = |row: usize, time: i64| if c.succeeded[row] { seconds(time - c.sent_ns[row]) } else { 0.0 };

        let mut map = serializer.serialize_map(None)?;
        self.metrics.to_json().iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        let sessions = sessions::of(c);
        if !sessions.is_empty() {
            map.serialize_entry("by_session", &Each(sessions.iter().map(|session| session.metrics(self.classes))))?;
        }
        map.serialize_entry("latencies", &Each(rows().map(|row| since_sent(row, c.last_token_ns[row]))))?;
        let queued = rows().map(|row| seconds(c.details[row].admitted_ns - c.scheduled_ns[row]));
        map.serialize_entry("queue_times", &Each(queued))?;
        if self.detailed {
            let output_len = |row: usize| if c.succeeded[row] { c.output_tokens[row] } else { 0 };
            let gaps = |row| Each(c.itl_us.list(row).iter().map(|&gap| f64::from(gap) / 1e6));
            let error = |row| {
                let failure = c.failures.get(&row);
                failure.map_or(String::new(), |failure| format!("{}: {}", failure.class, failure.message))
            };
            map.serialize_entry("input_lens", &Each(rows().map(|row| c.details[row].input_tokens)))?;
            map.serialize_entry("output_lens", &Each(rows().map(output_len)))?;
            map.serialize_entry("ttfts", &Each(rows().map(|row| since_sent(row, c.first_token_ns[row]))))?;
            map.serialize_entry("itls", &Each(rows().map(gaps)))?;
            map.serialize_entry("start_times", &Each(rows().map(|row| seconds(c.sent_ns[row]))))?;
            let texts = rows().map(|row| c.texts.get(&row).map_or("", String::as_str));
            map.serialize_entry("generated_texts", &Each(texts))?;
            map.serialize_entry("errors", &Each(rows().map(error)))?;
        }
        map.end()
    }
}

struct Each<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Each<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}
