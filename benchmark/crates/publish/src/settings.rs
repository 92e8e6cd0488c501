//! Where to publish and how much, from the Go brixbench's variables.

use anyhow::{Context, Result, bail};
use brixbench_model::text;
use jiff::tz::TimeZone;
use object_store::path::Path;
use serde::Serialize;

use crate::endpoint::{Endpoint, Variables, check_bucket};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Minimal,
    Standard,
    Full,
}

#[derive(Clone)]
pub struct Settings {
    pub(crate) endpoint: Endpoint,
    pub(crate) bucket: String,
    pub(crate) prefix: Path,
    /// For a store without conditional writes. The user vouches that nobody else publishes at the same time.
    pub(crate) writes_unconditionally: bool,
    pub tier: Tier,
    pub publishes_simulated: bool,
    /// Only recorded here: the caller decides what a failure costs.
    pub strict: bool,
    pub timezone: TimeZone,
}

impl Settings {
    /// Checks every variable without touching the network. `strict` is off and `timezone` is UTC.
    pub fn from_env(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variables = Variables(&lookup);
        let bucket = variables.text("BENCHMARK_TOS_BUCKET");
        let bucket = bucket.context("publishing needs BENCHMARK_TOS_BUCKET; there is no default bucket")?;
        check_bucket(&bucket).context("BENCHMARK_TOS_BUCKET")?;
        let prefix = variables.text("BENCHMARK_TOS_PREFIX").unwrap_or("benchmarks/brixbench-results".into());
        let tier = match variables.text("BENCHMARK_PUBLISH_TIER").map(|tier| tier.to_lowercase()).as_deref() {
            Some("minimal") => Tier::Minimal,
            Some("standard") | None => Tier::Standard,
            Some("full") => Tier::Full,
            Some(other) => {
                let hint = text::suggestion(other, &["minimal", "standard", "full"]);
                bail!("BENCHMARK_PUBLISH_TIER={other} is not a tier{hint}")
            }
        };
        Ok(Self {
            bucket,
            prefix: Path::parse(prefix.trim_matches('/')).context("BENCHMARK_TOS_PREFIX is not a usable path")?,
            writes_unconditionally: variables.switch("TOS_S3_UNCONDITIONAL_WRITES")?,
            tier,
            publishes_simulated: variables.switch("BENCHMARK_PUBLISH_SIMULATED")?,
            endpoint: Endpoint::from_env(&lookup)?,
            strict: false,
            timezone: TimeZone::UTC,
        })
    }

    /// Tells whether runs are published to the store at `uri`.
    pub fn is_store(&self, uri: &str) -> bool {
        crate::fetch::without_scheme(uri).is_some_and(|place| place == format!("{}/{}", self.bucket, self.prefix))
    }

    pub(crate) fn object(&self, relative: &str) -> Result<Path> {
        Ok(Path::parse(format!("{}/{relative}", self.prefix))?)
    }

    /// Ends in a slash.
    pub(crate) fn run_uri(&self, run_id: &str) -> Result<String> {
        Ok(format!("tos://{}/{}/", self.bucket, self.object(&format!("runs/{run_id}"))?))
    }
}
