//! The text of an error as a run stores it, and whether any of a run's errors came from its disk.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Error;
use brixbench_store::redact;

/// Errors become text in many places, and only the exit code still needs to know this of them.
static DISK_WAS_FULL: AtomicBool = AtomicBool::new(false);

pub fn stored_text(error: &Error) -> String {
    let mut kinds = error.chain().filter_map(|cause| cause.downcast_ref()).map(io::Error::kind);
    let is_full =
        kinds.any(|kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge));
    DISK_WAS_FULL.fetch_or(is_full, Ordering::Relaxed);
    redact::scrub(&format!("{error:#}"))
}

pub fn disk_was_full() -> bool {
    DISK_WAS_FULL.load(Ordering::Relaxed)
}
