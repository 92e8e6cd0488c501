//! Numbers and names as people read them.

use brixbench_stats::display;
pub use brixbench_stats::display::count;

/// At least three significant digits, and never an exponent.
pub fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    let digits = format!("{:.*}", decimals as usize, value.abs());
    let mut text = digits.clone();
    if decimals == 0.0 {
        for position in (1..digits.len()).rev().skip(2).step_by(3) {
            text.insert(position, ',');
        }
    }
    if value < 0.0 { format!("-{text}") } else { text }
}

pub fn quantity(value: f64, unit: &str) -> String {
    format!("{} {unit}", number(value)).trim_end().into()
}

pub fn signed_percent(value: f64) -> String {
    display::signed_percent(Some(value))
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
