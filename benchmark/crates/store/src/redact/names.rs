//! Which names are those of secrets.

/// A name that holds one of these, or ends in one of the next.
pub const WORDS: [&str; 6] = ["auth", "cookie", "credential", "passw", "secret", "signature"];
pub const ENDINGS: [&str; 7] = ["key", "token", "jwt", "sig", "apikeys", "api_keys", "api-keys"];
/// In Kubernetes these point at a secret, or at a label.
const POINTERS: [&str; 7] = ["name", "ref", "path", "file", "dir", "topologykey", "pullsecrets"];

/// Of a header, a variable, a flag, a query parameter or a key.
pub fn names_secret(name: &str) -> bool {
    let name = name.trim().to_lowercase();
    let is_credential = WORDS.iter().any(|word| name.contains(word)) || ENDINGS.iter().any(|word| name.ends_with(word));
    is_credential && name != "key" && !POINTERS.iter().any(|end| name.ends_with(end))
}

/// vLLM's `--api-key K1 K2`. After another flag's value, the next word is more likely a model's name.
pub fn takes_several(flag: &str) -> bool {
    flag.replace(['-', '_'], "").trim_end_matches('s').ends_with("apikey")
}
