//! Result files of `vllm bench serve`, and the records that a `--save-detailed` one holds.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use brixbench_model::{
    Failure, FailureClass, Imported, JsonObject, Latency, LoadOptions, Metric, Metrics, Rate, Record, RecordsHeader,
    Statistic,
};
use brixbench_store::records_file::Writer;
use brixbench_store::{files, migrate, redact};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub(crate) const DATE_FORMAT: &str = "%Y%m%d-%H%M%S";
pub(crate) const MAX_BYTES: u64 = 2048 * files::MIB;
const COUNTS: [&str; 3] = ["completed", "failed", "num_prompts"];

/// Turns the result of a run with these options into a records file. `lengths` are those that its replies had to have.
///
/// A file without per-request arrays gives no records, and its metrics are assessed as they are.
pub fn import_vllm(
    result_file: &Path,
    options: &LoadOptions,
    lengths: Option<RangeInclusive<u32>>,
    records_out: &Path,
) -> Result<()> {
    let result = read_one(result_file)?;
    if result.why_no_records().is_some() {
        return Ok(());
    }
    let (header, mut records) = result.into_records(redact::options(options), result_file)?;
    if let Some(lengths) = lengths {
        // vLLM's client takes a stream that just ends for a success, so only its length shows that it was cut.
        for record in &mut records {
            record.requested_output_tokens = Some(record.output_tokens.clamp(*lengths.start(), *lengths.end()));
        }
    }
    let mut writer = Writer::create(records_out, &header)?;
    writer.append(&records)?;
    writer.finish().map(drop)
}

/// The records of a result file, under the options that the file itself shows.
pub(crate) fn read_records(path: &Path) -> Result<(RecordsHeader, Vec<Record>)> {
    let result = read_one(path)?;
    if let Some(reason) = result.why_no_records() {
        bail!("cannot analyse {}: {reason}", path.display());
    }
    let options = result.options();
    result.into_records(options, path)
}

/// It refuses the several results that `--append-result` leaves in one file.
fn read_one(path: &Path) -> Result<ResultFile> {
    let (text, file) = (files::read_text(path, MAX_BYTES)?, path.display());
    let parse =
        |text: &str| serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<ResultFile>, _>>();
    let refusal = || format!("{file} is not a result file of `vllm bench serve`");
    let mut results = parse(&text).or_else(|_| parse(&without_python_numbers(&text))).with_context(refusal)?;
    results.iter_mut().try_for_each(ResultFile::normalise).with_context(refusal)?;
    match results.len() {
        0 => bail!("{file} is empty"),
        1 => Ok(results.remove(0)),
        count => bail!("{file} holds {count} results, one a line; put the one to analyse in a file of its own"),
    }
}

/// The metrics of a result file that gives no records, and why it gives none.
pub(crate) fn read_summary(path: &Path) -> Result<(Metrics, String)> {
    let result = read_one(path)?;
    let reason = result.why_no_records().with_context(|| format!("the records of {} are missing", path.display()))?;
    Ok((metrics_of(result.summary).0, reason))
}

/// Also gives the factor by which the migration has stretched their times.
pub(crate) fn metrics_of(summary: JsonObject) -> (Metrics, f64) {
    let mut metrics = Metrics::from(summary);
    let stretch = migrate::metrics(&mut metrics);
    (metrics, stretch)
}

/// The keys of one result in their order, without its per-request arrays.
pub(crate) fn summary(json: &str) -> Result<JsonObject> {
    let mut result: ResultFile = serde_json::from_str(json)?;
    result.normalise()?;
    Ok(result.summary)
}

/// A count may be written as `100.0`, by a tool that has only one kind of number.
pub(crate) fn whole_number(number: f64) -> Option<u64> {
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

fn token_counts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u32>>, D::Error> {
    let count = |number: f64| {
        let count = whole_number(number).and_then(|count| u32::try_from(count).ok());
        count.ok_or_else(|| D::Error::custom(format!("{number} is not a count of tokens")))
    };
    let numbers = Option::<Vec<f64>>::deserialize(deserializer)?;
    numbers.map(|numbers| numbers.into_iter().map(count).collect()).transpose()
}

/// Python writes `NaN` and `Infinity`, which are not JSON.
pub(crate) fn without_python_numbers(text: &str) -> std::borrow::Cow<'_, str> {
    let token = Regex::new(r#""(?:[^"\\]|\\.)*"|-?Infinity|NaN"#).expect("the pattern is valid");
    token.replace_all(text, |found: &Captures| match &found[0] {
        "Infinity" => "\"inf\"".to_owned(),
        "-Infinity" | "NaN" => "null".to_owned(),
        string => string.to_owned(),
    })
}

/// Times are in seconds.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct ResultFile {
    #[serde(default, deserialize_with = "token_counts")]
    input_lens: Option<Vec<u32>>,
    #[serde(default, deserialize_with = "token_counts")]
    output_lens: Option<Vec<u32>>,
    ttfts: Option<Vec<f64>>,
    itls: Option<Vec<Vec<f64>>>,
    start_times: Option<Vec<f64>>,
    latencies: Option<Vec<f64>>,
    queue_times: Option<Vec<f64>>,
    generated_texts: Option<Vec<Option<String>>>,
    errors: Option<Vec<Option<String>>>,
    #[serde(flatten)]
    summary: JsonObject,
}

impl ResultFile {
    /// Brings the summary of any vLLM release to one form.
    fn normalise(&mut self) -> Result<()> {
        let summary = &mut self.summary;
        for key in COUNTS {
            let Some(value) = summary.get_mut(key).filter(|value| !value.is_null()) else { continue };
            // A sweep writes a flag's value as its user spelt it.
            let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
            let count = number.and_then(whole_number);
            *value = count.with_context(|| format!("`{key}` is {value}, which is not a count"))?.into();
        }
        let count = |key: &str| summary.get(key)?.as_u64();
        let completed = count("completed").context("it has no count of `completed`")?;
        if count("failed").is_none() {
            let attempts = self.errors.as_ref().map(|errors| errors.len() as u64).or(count("num_prompts"));
            summary.insert("failed".into(), attempts.unwrap_or(completed).saturating_sub(completed).into());
        }
        summary.retain(|key, _| !matches!(key.as_str(), "server_queue_times" | "server_ttfts" | "by_session"));

        // vLLM reports a latency without samples as 0.
        let is_unsampled = |latency: &Latency| summary.get(&latency.mean().to_string()).is_some_and(|ms| ms == 0.0);
        let unsampled: Vec<_> =
            [Latency::Ttft, Latency::Tpot, Latency::Itl, Latency::E2el].into_iter().filter(is_unsampled).collect();
        for (key, value) in summary {
            if matches!(Metric::named(key), Some(Metric::Latency(_, latency)) if unsampled.contains(&latency)) {
                *value = Value::Null;
            }
        }
        Ok(())
    }

    fn why_no_records(&self) -> Option<String> {
        if self.ttfts.is_none() {
            Some("the result file has no per-request arrays; run the client with --save-detailed".into())
        } else if self.start_times.is_none() {
            Some(
                "the result file has no `start_times`, so it cannot be cut into timeslices; use a newer vLLM client"
                    .into(),
            )
        } else {
            None
        }
    }

    fn options(&self) -> LoadOptions {
        let (summary, _) = metrics_of(self.summary.clone());
        let mut options = LoadOptions { save_detailed: true, ..LoadOptions::default() };
        options.request_rate =
            summary.named("request_rate").filter(|rate| *rate > 0.0).map_or(options.request_rate, Rate);
        options.ramp_up_strategy =
            summary.settings.get("ramp_up_strategy").and_then(|name| Deserialize::deserialize(name).ok());
        let percent = |(metric, _)| match metric {
            Metric::Latency(Statistic::Percentile(percent), latency) if latency != Latency::ClientLag => Some(percent),
            _ => None,
        };
        // The metrics are in the order of their statistics.
        let all: Vec<_> = summary.all().filter_map(percent).collect();
        // Every latency has the percentiles that were asked for, and only some have those of the default gate.
        let groups = all.chunk_by(|a, b| a == b);
        let latencies = groups.clone().map(<[f64]>::len).max();
        let percents: Vec<_> = groups.filter(|group| Some(group.len()) == latencies).map(|group| group[0]).collect();
        if !percents.is_empty() {
            options.metric_percentiles = percents;
        }
        options
    }

    fn into_records(self, options: LoadOptions, path: &Path) -> Result<(RecordsHeader, Vec<Record>)> {
        let (summary, stretch) = metrics_of(self.summary.clone());
        let attempt = || -> Result<_> {
            let duration = summary.number(Metric::Duration).filter(|seconds| *seconds > 0.0);
            Ok((duration.context("it has no `duration` over 0")?, self.records(stretch)?))
        };
        let (duration, records) = attempt().with_context(|| format!("cannot analyse {}", path.display()))?;
        // The date is that of the run's end, by the client's local time, which in a pod is UTC.
        let date = summary.settings.get("date").and_then(Value::as_str);
        let origin = date.and_then(|date| {
            let ended = Offset::UTC.to_timestamp(DateTime::strptime(DATE_FORMAT, date).ok()?).ok()?;
            ended.checked_sub(SignedDuration::try_from_secs_f64(duration).ok()?).ok()
        });
        let header = RecordsHeader {
            origin: origin.unwrap_or(Timestamp::UNIX_EPOCH),
            options,
            planned: None,
            simulation: summary.simulation,
            clock_skew_bound_ns: None,
            tokenizer: None,
            row_classes: Vec::new(),
            imported: Some(Imported { has_queue_times: self.queue_times.is_some(), summary }),
        };
        Ok((header, records))
    }

    /// Each time in the arrays is multiplied by `stretch`.
    fn records(&self, stretch: f64) -> Result<Vec<Record>> {
        let nanoseconds = |key: &str, seconds: f64| nanoseconds(key, seconds * stretch);
        let count = self.ttfts.as_ref().map_or(0, Vec::len);
        let (ttfts, itls) = (required("ttfts", &self.ttfts, count)?, required("itls", &self.itls, count)?);
        let starts = required("start_times", &self.start_times, count)?;
        let input_lens = required("input_lens", &self.input_lens, count)?;
        let output_lens = required("output_lens", &self.output_lens, count)?;
        let latencies = optional("latencies", &self.latencies, count)?;
        let queue_times = optional("queue_times", &self.queue_times, count)?;
        let texts = optional("generated_texts", &self.generated_texts, count)?;
        let errors = optional("errors", &self.errors, count)?;

        let error = |at: usize| errors.and_then(|errors| errors[at].as_deref()).filter(|error| !error.is_empty());
        let failed = |at: usize| error(at).is_some() || output_lens[at] == 0;
        let queued = |at: usize| queue_times.map_or(0.0, |times| times[at]);
        // A request that failed before it was sent has a start of 0.
        let was_sent = |at: &usize| starts[*at] != 0.0 || !failed(*at);
        let zero = (0..count).filter(was_sent).map(|at| starts[at] - queued(at)).reduce(f64::min).unwrap_or(0.0);

        let record = |at: usize| -> Result<Record> {
            let sent_ns = if was_sent(&at) { nanoseconds("start_times", starts[at] - zero)? } else { 0 };
            let latency = latencies.map_or_else(|| ttfts[at] + itls[at].iter().sum::<f64>(), |latencies| latencies[at]);
            let first_token_ns = sent_ns + nanoseconds("ttfts", ttfts[at])?;
            let end_ns = first_token_ns.max(sent_ns + nanoseconds("latencies", latency)?);
            let gap_us = |&gap: &f64| {
                let microseconds = (nanoseconds("itls", gap)? + 500) / 1000;
                u32::try_from(microseconds)
                    .map_err(|_| anyhow!("`itls` holds a gap of {gap} s, over the limit of 71 minutes"))
            };
            let class = if error(at).is_some() { FailureClass::Unknown } else { FailureClass::Empty };
            let message = error(at).unwrap_or("no output").to_owned();
            Ok(Record {
                id: at as u64,
                scheduled_ns: sent_ns - nanoseconds("queue_times", queued(at))?,
                admitted_ns: sent_ns,
                sent_ns,
                first_token_ns: (!failed(at)).then_some(first_token_ns),
                last_token_ns: (!failed(at)).then_some(end_ns),
                end_ns,
                itl_us: itls[at].iter().map(gap_us).collect::<Result<_>>()?,
                requested_input_tokens: input_lens[at],
                input_tokens: input_lens[at],
                output_tokens: output_lens[at],
                failure: failed(at).then_some(Failure { class, message }),
                text: texts.and_then(|texts| texts[at].clone()),
                ..Record::default()
            })
        };
        (0..count).map(|at| record(at).with_context(|| format!("request {at}"))).collect()
    }
}

fn optional<'a, T>(key: &str, array: &'a Option<Vec<T>>, count: usize) -> Result<Option<&'a [T]>> {
    match array {
        Some(array) if array.len() != count => bail!("`{key}` has {} entries, but `ttfts` has {count}", array.len()),
        array => Ok(array.as_deref()),
    }
}

fn required<'a, T>(key: &str, array: &'a Option<Vec<T>>, count: usize) -> Result<&'a [T]> {
    optional(key, array, count)?.with_context(|| format!("it has no `{key}`"))
}

fn nanoseconds(key: &str, seconds: f64) -> Result<i64> {
    ensure!((0.0..1e9).contains(&seconds), "`{key}` gives a time of {seconds} s");
    Ok((seconds * 1e9).round() as i64)
}
