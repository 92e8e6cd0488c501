//! Numbers and foreign text as people read them.

/// At least four significant digits, whole numbers as they are, and a dash for no value.
pub(crate) fn number(value: Option<f64>) -> String {
    match value {
        None => "-".into(),
        Some(value) if value.fract() == 0.0 => format!("{value}"),
        Some(value) => format!("{value:.*}", (3.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize),
    }
}

/// A server's or a user's text without the characters that would break a line or steer a terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
