//! Numbers and foreign text as people read them.

use std::borrow::Cow;

pub const SIMULATED: &str = "SIMULATED: these numbers come from the simulator, not from a real engine.";

/// At least four significant digits, whole numbers as they are, and never an exponent.
pub fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { (3.0 - value.abs().log10().floor()).clamp(0.0, 6.0) };
    format!("{value:.*}", decimals as usize)
}

pub fn quantity(value: f64, unit: &str) -> String {
    format!("{} {unit}", number(value)).trim_end().into()
}

/// A dash stands for no value.
pub fn or_dash(value: Option<f64>, show: impl FnOnce(f64) -> String) -> String {
    value.map_or("-".into(), show)
}

/// A server's or a user's text without the characters that would break a line or steer a terminal.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn signed_percent(percent: f64) -> String {
    if percent >= 1e4 { "over +9999%".into() } else { format!("{percent:+.1}%") }
}

/// Text for a CSV cell. A leading quote keeps spreadsheets from running it as a formula.
pub fn csv_cell(text: &str) -> Cow<'_, str> {
    if text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']) {
        Cow::Owned(format!("'{text}"))
    } else {
        Cow::Borrowed(text)
    }
}

/// Such as `1 pair` and `5 pairs`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A share between 0 and 1, such as `82%`.
pub fn share(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// The size of a change in percent, with a decimal only while it is small.
pub fn size(percent: f64) -> String {
    format!("{:.*}", usize::from(percent.abs() < 9.95), percent.abs())
}

/// For the start of a sentence or a heading.
pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// The first few, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 4;
    let shown = names.iter().take(MOST).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > MOST { format!("{shown} and {} more", names.len() - MOST) } else { shown }
}

/// Such as `1,200`.
pub fn thousands(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", thousands(count / 1000), count % 1000) }
}
