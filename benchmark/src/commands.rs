//! One module for each command of the binary.

pub mod analyze;
pub mod attach;
pub mod bisect;
pub mod check;
pub mod clean;
pub mod compare;
pub mod compare_backends;
pub mod completions;
pub mod detach;
pub mod doctor;
mod gates;
pub mod history;
pub mod init;
pub mod plot;
pub mod publish;

use std::fmt::Display;
use std::io::{self, Write};

/// A reader that has gone, as with `| head`, must change neither the files nor the exit code.
fn show(text: impl Display) {
    let _ = write!(io::stdout(), "{text}");
}

/// A line on standard error.
fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}
