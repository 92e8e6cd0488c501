//! Trying again: the pauses that `backon` takes, and which of the API server's errors may pass.

use std::time::Duration;

use tokio::time::Instant;

use crate::Ui;
use crate::errors::LoginExpired;

/// How long the API server may stay away.
pub const MAX_OUTAGE: Duration = Duration::from_secs(180);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A wait that ends sooner says nothing.
pub const QUIET_FOR: Duration = Duration::from_secs(8);

/// For `count` tries in all.
pub fn tries(count: usize, pause: Duration) -> impl backon::Backoff {
    std::iter::repeat_n(pause, count - 1)
}

/// Short while something may end any moment, and longer as the wait goes on.
pub fn growing_pause(started: Instant, longest: Duration) -> Duration {
    (started.elapsed() / 10).clamp(Duration::from_millis(20), longest)
}

/// Growing pauses, until `limit` has passed.
pub fn within(limit: Duration, longest: Duration) -> impl backon::Backoff {
    let started = Instant::now();
    std::iter::from_fn(move || (started.elapsed() < limit).then(|| growing_pause(started, longest)))
}

/// Tells the errors of an API server that is away from its real refusals.
#[derive(Default)]
pub struct Outage {
    since: Option<Instant>,
    last_error: Option<Instant>,
    last_unreachable: Option<Instant>,
}

impl Outage {
    pub fn may_pass(&mut self, error: &kube::Error, ui: &Ui) -> bool {
        // A resumed watch says nothing until an object changes, so only silence shows that an outage has ended.
        if self.last_error.is_some_and(|at| at.elapsed() > REQUEST_TIMEOUT + Duration::from_secs(15)) {
            *self = Self::default();
        }
        self.last_error = Some(Instant::now());
        match error {
            // A server that has just started refuses everyone until it has read its roles and its CRDs.
            kube::Error::Api(status) if matches!(status.code, 401 | 403 | 404) => {
                return self.last_unreachable.is_some_and(|at| at.elapsed() < Duration::from_secs(5));
            }
            kube::Error::Api(status) if status.code < 500 && !matches!(status.code, 410 | 429) => return false,
            // Server-side apply reports a wrong type as an internal error.
            kube::Error::Api(status) if status.message.contains("typed patch") => return false,
            kube::Error::Api(_) => {}
            kube::Error::SerdeError(_) | kube::Error::BuildRequest(_) | kube::Error::HttpError(_) => return false,
            // The identity provider may be away, or the user may log in again.
            kube::Error::Service(cause) if cause.is::<LoginExpired>() && self.since.is_none() => {
                ui.note(&format!("trying again, since {cause}"));
            }
            kube::Error::Service(cause) if cause.is::<LoginExpired>() => {}
            _ if self.last_unreachable.replace(Instant::now()).is_none() => {
                ui.note("lost the connection to the API server; trying again");
            }
            _ => {}
        }
        self.since.get_or_insert_with(Instant::now).elapsed() < MAX_OUTAGE
    }
}
