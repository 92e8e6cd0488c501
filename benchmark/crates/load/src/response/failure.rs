//! The messages of failed requests.

use brixbench_model::{Failure, FailureClass};
use brixbench_store::redact;

const MAX_MESSAGE_CHARS: usize = 500;

/// The message becomes one short line, since it is often the server's own text.
pub fn failure(class: FailureClass, message: impl AsRef<str>) -> Failure {
    let message = redact::shortened(message.as_ref(), usize::MAX);
    let words = message.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let message = words.flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    Failure { class, message: message.take(MAX_MESSAGE_CHARS).collect() }
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
