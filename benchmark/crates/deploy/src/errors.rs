//! Errors as people read them.

use anyhow::{Error, Result, anyhow};

/// The errors of steps that all had to be tried, as one.
pub fn all_ok(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    if errors.is_empty() { Ok(()) } else { Err(anyhow!(errors.join("\n"))) }
}

/// The server's message alone; kube's own text repeats it as a debug dump.
pub fn api_error(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!(Error::from(other).root_cause().to_string()),
    }
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
