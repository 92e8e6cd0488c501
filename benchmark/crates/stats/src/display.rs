//! Numbers and foreign text as people read them.

use std::ops::Range;

use comfy_table::{CellAlignment, Table, presets};

pub(crate) const SIMULATED: &str = "SIMULATED: these figures come from the simulator, not from a real engine.";

/// At least four significant digits, whole numbers as they are, and a dash for no value.
pub fn number(value: Option<f64>) -> String {
    match value {
        None => "-".into(),
        Some(value) if value.fract() == 0.0 => format!("{value}"),
        Some(value) => format!("{value:.*}", (3.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize),
    }
}

/// A server's or a user's text without the characters that would break a line or steer a terminal.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn signed_percent(percent: Option<f64>) -> String {
    match percent {
        None => "-".into(),
        Some(percent) if percent >= 1e4 => "over +9999%".into(),
        Some(percent) => format!("{percent:+.1}%"),
    }
}

/// Such as `1 pair` and `5 pairs`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A table for a terminal, with the columns in `numeric` set to the right.
pub fn table(header: &[&str], numeric: Range<usize>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.map(|row| row.into_iter().map(|cell| one_line(&cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if numeric.contains(&index) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt() + "\n"
}

/// Keeps names and messages as text in Markdown. An underscore within a word is no markup, and is left readable.
pub fn markdown(text: &str) -> String {
    let characters: Vec<_> = one_line(text).chars().collect();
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
