//! Text as pages, terminals and Markdown take it.

use std::ops::Range;

pub use brixbench_model::display::{count, number, or_dash, quantity, signed_percent};
use brixbench_model::{Metric, display};
use comfy_table::{CellAlignment, Table, presets};

/// Three significant digits, for the ends of a range and for sentences.
pub fn rough(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    format!("{value:.*}", decimals as usize)
}

/// A part of a latency, which may be next to nothing.
pub fn milliseconds(ms: f64) -> String {
    if ms.abs() < 1.0 { format!("{:.2}", (100.0 * ms).round() / 100.0 + 0.0) } else { rough(ms) }
}

/// The value gets the unit of the metric that `key` names.
pub fn of_metric(key: &str, value: f64) -> String {
    quantity(value, Metric::of_key(key).map_or("", |metric| metric.unit().symbol()))
}

pub fn utc(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Without the control characters that XML forbids and terminals obey.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace("\r\n", "\n").replace(is_unsafe, "\u{fffd}")
}

pub fn one_line(text: &str) -> String {
    printable(&display::one_line(text))
}

/// A table for a terminal, with the columns in `numeric` set to the right.
pub fn table(header: &[&str], numeric: Range<usize>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.map(|row| row.into_iter().map(|cell| display::one_line(&cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if numeric.contains(&index) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt() + "\n"
}

/// Keeps names and messages as text in Markdown. An underscore within a word is no markup, and is left readable.
pub fn markdown(text: &str) -> String {
    let characters: Vec<_> = display::one_line(text).chars().collect();
    let is_word = |at: Option<usize>| at.and_then(|at| characters.get(at)).is_some_and(|c| c.is_alphanumeric());
    let mut escaped = String::new();
    for (at, &character) in characters.iter().enumerate() {
        let within_word = is_word(at.checked_sub(1)) && is_word(Some(at + 1));
        if "\\`*[]<>|~&#$@".contains(character) || (character == '_' && !within_word) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Sorts `r8` before `r16`.
pub fn natural_key(name: &str) -> (Vec<u8>, String) {
    let lower = name.to_lowercase();
    let mut key = Vec::new();
    for run in lower.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.resize(key.len() + 20_usize.saturating_sub(run.len()), b'0');
        }
        key.extend(run);
    }
    (key, name.into())
}
