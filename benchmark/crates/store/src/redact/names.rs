//! Which names are those of secrets. A name is read as whole words, however they are joined.

use heck::ToSnakeCase;

/// One of these anywhere in a name tells a secret.
pub const WORDS: [&str; 22] = [
    "auth",
    "authorization",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "creds",
    "jwt",
    "key",
    "apikey",
    "apikeys",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "passwords",
    "pat",
    "secret",
    "secrets",
    "sig",
    "signature",
    "token",
];
/// These also tell one at the end of a word, as in `PGPASSWORD`.
const ENDINGS: [&str; 8] = ["auth", "passwd", "password", "secret", "token", "apikey", "accesskey", "secretkey"];
/// After the telling word, these show that the name is about a secret, or about a model's tokens, and holds neither.
const HARMLESS: [&str; 38] = [
    "name",
    "names",
    "ref",
    "path",
    "file",
    "dir",
    "id",
    "ids",
    "type",
    "mode",
    "method",
    "enabled",
    "ttl",
    "timeout",
    "len",
    "length",
    "count",
    "limit",
    "size",
    "share",
    "rate",
    "throughput",
    "latency",
    "usage",
    "budget",
    "ms",
    "ns",
    "s",
    "sec",
    "seconds",
    "bucket",
    "through",
    "config",
    "value",
    "prefix",
    "interval",
    "per",
    "map",
];
/// Before the telling word, these show the same.
const HARMLESS_BEFORE: [&str; 11] =
    ["topology", "pull", "public", "first", "last", "inter", "eos", "bos", "pad", "unk", "per"];

/// Of a header, a variable, a flag, a query parameter or a key.
pub fn names_secret(name: &str) -> bool {
    let name = name.to_snake_case().replace("api_keys", "api_key");
    let words: Vec<_> = name.split('_').map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit())).collect();
    let tells = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|end| word.ends_with(end));
    let is_secret = |position: usize| {
        let (before, word, after) = (&words[..position], words[position], &words[position + 1..]);
        // A `key_value` is a pair, and a `secret_value` is a secret.
        let is_harmless = |later: &&str| HARMLESS.contains(later) && (*later != "value" || word == "key");
        tells(word) && !after.iter().any(is_harmless) && !before.last().is_some_and(|it| HARMLESS_BEFORE.contains(it))
    };
    // A bare `key` picks an entry of a Secret or a label.
    name != "key" && (0..words.len()).any(is_secret)
}

/// Whether the entries of a map under this key are all secrets, as in a chart's `secrets:`.
pub fn names_table_of_secrets(key: &str) -> bool {
    matches!(key.to_snake_case().rsplit('_').next(), Some("secrets" | "credentials")) && names_secret(key)
}

/// Whether an entry of such a map only says where a secret is.
pub fn names_pointer(key: &str) -> bool {
    let key = key.to_snake_case();
    let last = key.rsplit('_').next().unwrap_or_default();
    (HARMLESS.contains(&last) && last != "value")
        || ["env", "from", "namespace"].contains(&last)
        || key.starts_with("existing")
}

/// A CI also calls the names of its steps and caches keys.
pub fn may_name_a_label(name: &str) -> bool {
    let name = name.to_snake_case();
    let is_about_access = ["api", "access", "private", "master"].iter().any(|word| name.contains(word));
    !is_about_access && !names_secret(&name.replace("key", ""))
}

/// vLLM's `--api-key K1 K2`. After another flag's value, the next word is more likely a model's name.
pub fn takes_several(flag: &str) -> bool {
    flag.replace(['-', '_'], "").trim_end_matches('s').ends_with("apikey")
}
