//! The types of single flags.

use std::ops::RangeInclusive;
use std::str::FromStr;

use brixbench_api::Api;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::recording::{FieldPath, Window};

pub type JsonObject = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Openai,
    Vllm,
    OpenaiChat,
    OpenaiResponses,
    AnthropicMessages,
    OpenaiEmbeddings,
    VllmRerank,
}

impl Backend {
    pub fn api(self) -> Api {
        match self {
            Self::Openai | Self::Vllm => Api::Completions,
            Self::OpenaiChat => Api::Chat,
            Self::OpenaiResponses => Api::Responses,
            Self::AnthropicMessages => Api::Messages,
            Self::OpenaiEmbeddings => Api::Embeddings,
            Self::VllmRerank => Api::Rerank,
        }
    }
}

impl From<Api> for Backend {
    fn from(api: Api) -> Self {
        match api {
            Api::Completions => Self::Openai,
            Api::Chat => Self::OpenaiChat,
            Api::Responses => Self::OpenaiResponses,
            Api::Messages => Self::AnthropicMessages,
            Api::Embeddings => Self::OpenaiEmbeddings,
            Api::Rerank => Self::VllmRerank,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Dataset {
    Random,
    #[serde(rename = "random-mm")]
    #[display("random-mm")]
    #[value(name = "random-mm")]
    RandomMm,
    #[serde(rename = "random-rerank")]
    #[display("random-rerank")]
    #[value(name = "random-rerank")]
    RandomRerank,
    PrefixRepetition,
    Sharegpt,
    Custom,
    TimedTrace,
    Requests,
    AgentTrace,
}

impl Dataset {
    pub fn is_file(self) -> bool {
        matches!(self, Self::Sharegpt | Self::Custom | Self::TimedTrace | Self::Requests)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RampUp {
    Linear,
    Exponential,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LoraAssignment {
    Random,
    RoundRobin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenizerMode {
    Auto,
    Hf,
}

/// How far random lengths stray from their mean, as a share of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RangeRatio {
    pub input: f64,
    pub output: f64,
}

impl RangeRatio {
    /// The lengths within `ratio` of their mean, as vLLM rounds them.
    pub fn around(mean: u32, ratio: f64, least: u32) -> RangeInclusive<u32> {
        let [low, high] = [(f64::from(mean) * (1.0 - ratio)).floor(), (f64::from(mean) * (1.0 + ratio)).ceil()];
        (low as u32).max(least)..=(high as u32).max(least)
    }
}

impl FromStr for RangeRatio {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ratio = match text.parse() {
            Ok(both) => Self { input: both, output: both },
            Err(_) => serde_json::from_str(text)
                .map_err(|_| r#"expected a number, or JSON such as {"input": 0.3, "output": 0.5}"#)?,
        };
        if [ratio.input, ratio.output].iter().all(|ratio| (0.0..1.0).contains(ratio)) {
            Ok(ratio)
        } else {
            Err("must be at least 0 and under 1; fixed lengths are 0 here, though 1 in vLLM before 0.8.4".into())
        }
    }
}

pub(super) fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("must be a finite number")
}

pub(super) fn json_object(text: &str) -> Result<JsonObject, String> {
    serde_json::from_str(text).map_err(|error| format!("expected a JSON object: {error}"))
}

/// Positive, and possibly infinite, which JSON can only hold as text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "String", into = "String")]
pub struct Rate(pub f64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().ok().filter(|rate| *rate > 0.0).map(Self).ok_or_else(|| "expected a number over 0, or inf".into())
    }
}

/// A corner of the curve that the request rate follows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(into = "String", try_from = "String")]
#[display("{seconds}:{rate}")]
pub struct RatePoint {
    pub seconds: f64,
    pub rate: f64,
}

/// Stores a type as the text that its flag takes.
macro_rules! stored_as_text {
    ($($type:ty),*) => {$(
        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }

        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}

stored_as_text!(Rate, RatePoint, ImageSizes, Window, FieldPath);

/// The heights and widths of generated images, each with its weight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ImageSizes(pub Vec<([u16; 2], f64)>);

impl FromStr for ImageSizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected =
            "expected a weight for each (height, width, 1), such as {(256, 256, 1): 0.7, (720, 1280, 1): 0.3}";
        let words = text.split(|c: char| "{}()[],:'\" ".contains(c)).filter(|word| !word.is_empty());
        let numbers: Vec<f64> = words.map(finite).collect::<Result<_, _>>().map_err(|_| expected)?;
        let (buckets, []) = numbers.as_chunks() else { return Err(expected.into()) };
        let size = |&[height, width, frames, weight]: &[f64; 4]| match [height, width] {
            _ if weight < 0.0 => Err(expected),
            _ if frames != 1.0 => Err("only images can be generated, so the third number must be 1"),
            sides if sides.iter().all(|side| (32.0..=8192.0).contains(side)) => Ok((sides.map(|it| it as u16), weight)),
            _ => Err("a side must be from 32 to 8192 pixels"),
        };
        let sizes: Vec<_> = buckets.iter().filter(|bucket| bucket[3] != 0.0).map(size).collect::<Result<_, _>>()?;
        if sizes.is_empty() { Err(expected.into()) } else { Ok(Self(sizes)) }
    }
}

impl std::fmt::Display for ImageSizes {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let buckets = self.0.iter().map(|([height, width], weight)| format!("({height}, {width}, 1): {weight}"));
        write!(f, "{{{}}}", Vec::from_iter(buckets).join(", "))
    }
}

impl FromStr for RatePoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (time, rate) = text.split_once(':')?;
            let with_unit = || humantime::parse_duration(time.trim()).ok().map(|time| time.as_secs_f64());
            let point = Self { seconds: time.trim().parse().ok().or_else(with_unit)?, rate: rate.trim().parse().ok()? };
            [point.seconds, point.rate].iter().all(|number| number.is_finite() && *number >= 0.0).then_some(point)
        };
        parse().ok_or_else(|| "expected a time and a rate of 0 or more, such as 90s:20".into())
    }
}

/// One goodput limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub metric: LimitedMetric,
    pub ms: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum LimitedMetric {
    Ttft,
    Tpot,
    E2el,
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (metric, ms) = text.split_once(':')?;
            let ms = ms.trim().parse().ok().filter(|ms: &f64| ms.is_finite() && *ms >= 0.0)?;
            Some(Self { metric: ValueEnum::from_str(metric.trim(), true).ok()?, ms })
        };
        parse().ok_or_else(|| "expected ttft, tpot or e2el with a limit in milliseconds, such as tpot:250".into())
    }
}
