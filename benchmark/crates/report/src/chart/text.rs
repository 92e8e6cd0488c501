//! Fitting text. Widths are estimates for DejaVu Sans, which is wider than the fonts that a browser may use instead.

pub fn width(text: &str, size: f64) -> f64 {
    text.chars().map(ems).sum::<f64>() * size
}

pub fn widest<'a>(texts: impl Iterator<Item = &'a String>, size: f64) -> f64 {
    texts.map(|text| width(text, size)).fold(0.0, f64::max)
}

fn ems(c: char) -> f64 {
    match c {
        'i' | 'j' | 'l' | 'I' | ' ' | '.' | ',' | ':' | '/' | '\'' => 0.33,
        'f' | 'r' | 't' | '-' | '(' | ')' => 0.41,
        'm' | 'w' | 'M' | 'W' | '%' | '@' => 1.0,
        'A'..='Z' | '+' | '=' | '<' | '>' | '&' | '#' => 0.8,
        '\0'..='\u{24f}' => 0.64,
        _ => 1.0,
    }
}

/// How many bytes of `chars` fit.
fn fitting(chars: impl Iterator<Item = char>, size: f64, room: f64) -> usize {
    let mut used = 0.0;
    let fits = |c: &char| {
        used += ems(*c) * size;
        used <= room
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}

/// Breaks after a space or punctuation where it can. Names differ most at their ends, so what does not fit is left
/// out before the last line, and not after it.
pub fn wrap(text: &str, size: f64, room: f64, max_lines: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut rest = text;
    while width(rest, size) > room && lines.len() + 1 < max_lines {
        let full = &rest[..fitting(rest.chars(), size, room)];
        let end =
            full.rfind([' ', '-', '_', '/']).filter(|end| *end > full.len() / 2).map_or(full.len(), |end| end + 1);
        lines.push(rest[..end].into());
        rest = &rest[end..];
    }
    if width(rest, size) > room {
        lines.push(format!("…{}", &rest[rest.len() - fitting(rest.chars().rev(), size, room - size)..]));
    } else if !rest.is_empty() {
        lines.push(rest.into());
    }
    lines
}
