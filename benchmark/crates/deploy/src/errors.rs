//! Errors as people read them.

use std::convert::Infallible;

use anyhow::{Error, Result, anyhow};
use futures::future::select_all;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the login has expired and cannot be renewed: {0}")]
pub struct LoginExpired(pub String);

/// The errors of steps that all had to be tried, as one.
pub fn all_ok(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    if errors.is_empty() { Ok(()) } else { Err(anyhow!(errors.join("\n"))) }
}

/// What the first of the watches to end found, or why it broke. With no watch it never returns.
pub async fn first_cause(watches: impl Iterator<Item = impl Future<Output = Result<Infallible>>>) -> Error {
    let watches: Vec<_> = watches.map(Box::pin).collect();
    if watches.is_empty() {
        return std::future::pending().await;
    }
    let (Err(cause), ..) = select_all(watches).await;
    cause
}

/// The server's message alone; kube's own text repeats it as a debug dump.
pub fn api_error(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!(Error::from(other).root_cause().to_string()),
    }
}
