//! Secrets in text: `NAME=value`, `name: value` and `--name value` as in scripts, URLs, headers, logs and embedded files.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::names::{WORDS, names_secret, takes_several};

pub const REDACTED: &str = "REDACTED";
const QUOTED: &str = r#"\\"[^"\n]*?\\"|"[^"\n]*"|'[^'\n]*'"#;
const BARE: &str = r#"[^\s"'&;,\\|<>-][^\s"'&;,\\]*"#;

/// The end of a likely name, and what parts it from its value. A log of gigabytes is searched by this alone.
static NAME_END: LazyLock<Regex> = LazyLock::new(|| {
    let words = WORDS.join("|");
    pattern(&format!(r#"(?i-u)(?:{words})[\w.-]*(?:\\?["']?(?:=|:[ \t]+)|\\?":|[ \t]+)"#))
});
static ONE: LazyLock<Regex> = LazyLock::new(|| {
    let scheme = "(?i:bearer|basic|token|key|api-?key) ";
    pattern(&format!(r"^(?:\[[^\]\n]*\]|{QUOTED}|(?:{scheme})?{BARE})"))
});
static SEVERAL: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^(?:{QUOTED}|{BARE})(?:[ \t]+(?:{QUOTED}|{BARE}))*")));
/// Cookies and schemes of authorisation have spaces, commas and semicolons inside.
static REST_OF_HEADER: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r#"^(?:{QUOTED}|[^\s"'\\][^\n"'\\]*)"#)));
static PIECE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r#"{QUOTED}|[^\s"',\[\]]+"#)));
static URL_LOGIN: LazyLock<Regex> = LazyLock::new(|| pattern(r#"://([^/\s@",]+)@"#));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// `found` gets each value that was hidden.
pub fn hide(text: &str, found: fn(&str)) -> String {
    let (mut hidden, mut copied, mut from) = (String::with_capacity(text.len()), 0, 0);
    while let Some(name_end) = NAME_END.find_at(text, from) {
        from = name_end.end();
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-');
        let start = copied + text[copied..name_end.start()].trim_end_matches(is_in_name).len();
        let name = text[start..from].trim_end_matches(|c| !is_in_name(c));
        let is_spaced = text[start + name.len()..from].trim().is_empty();
        // Elsewhere a bare `key` picks an entry of a Secret or a label.
        let is_query_key = name.eq_ignore_ascii_case("key") && text[..start].ends_with(['?', '&']);
        if !(names_secret(name) || is_query_key) || (is_spaced && !name.starts_with("--")) {
            continue;
        }
        let is_header = ["cookie", "authorization"].iter().any(|word| name.to_lowercase().ends_with(word));
        let shape = match (is_spaced && takes_several(name), is_header) {
            (true, _) => &SEVERAL,
            (_, true) => &REST_OF_HEADER,
            _ => &ONE,
        };
        let Some(value) = shape.find(&text[from..]).map(|value| value.as_str()).filter(|it| may_be_secret(it)) else {
            continue;
        };
        hidden += &text[copied..from];
        if value.starts_with('[') || (is_spaced && takes_several(name)) {
            hidden += &PIECE.replace_all(value, |piece: &Captures| hide_one(&piece[0], found));
        } else {
            hidden += &hide_one(value, found);
        }
        from += value.len();
        copied = from;
    }
    hidden += &text[copied..];
    hide_logins(&hidden, found)
}

pub fn hide_logins(text: &str, found: fn(&str)) -> String {
    let hide = |login: &Captures| {
        found(&login[1]);
        found(login[1].split_once(':').unwrap_or_default().1);
        format!("://{REDACTED}@")
    };
    URL_LOGIN.replace_all(text, hide).into_owned()
}

/// Keeps its quotes, so that JSON stays JSON.
fn hide_one(value: &str, found: fn(&str)) -> String {
    let quote = ["\\\"", "\"", "'"].into_iter().find(|quote| value.starts_with(quote)).unwrap_or_default();
    found(value.trim_start_matches(quote).trim_end_matches(quote));
    format!("{quote}{REDACTED}{quote}")
}

/// Whether a shell or Kubernetes would read it as a variable. A password may begin with a dollar sign too.
pub fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"^\$+(?:[{(]|(?:[A-Z0-9_]+|[a-z_]+|[@*])(?:$|["'\\/:]))"#));
    REFERENCE.is_match(value)
}

/// Not a reference to a variable, a nested object, a switch, a count, or OAuth's reason for refusing a token.
fn may_be_secret(value: &str) -> bool {
    let value = value.trim_start_matches("Bearer ").trim_start_matches(['"', '\\']).trim_end_matches(['}', ')']);
    let is_count = value.len() <= 6 && value.parse::<f64>().is_ok();
    let is_switch = ["none", "null", "true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word));
    !is_reference(value) && !value.starts_with('{') && !is_count && !is_switch && !value.starts_with("invalid_")
}
