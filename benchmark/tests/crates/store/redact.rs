use brixbench_store::redact;
use rstest::rstest;
use serde_json::{Value, json};

#[rstest]
#[case(json!({"kind": "Secret", "stringData": {"anything": "open-sesame"}}))]
#[case(json!({"env": [{"name": "HF_TOKEN", "value": "open-sesame"}]}))]
#[case(json!({"registry": {"password": "open-sesame"}}))]
#[case(json!({"args": ["--api-key", "open-sesame"]}))]
#[case(json!({"args": ["--api-key=open-sesame"]}))]
#[case(json!({"args": ["--header", "Authorization=Bearer open-sesame"]}))]
#[case(json!({"args": ["export AWS_SECRET_ACCESS_KEY='open-sesame'\nserve --port 1 --api-key open-sesame"]}))]
#[case(json!({"data": {"config.json": "{\"api_key\":\"open-sesame\"}"}}))]
#[case(json!({"args": ["--api-key", "first-of-two", "open-sesame", "--port", "1"]}))]
#[case(json!({"header": ["Cookie=theme=dark; session=open-sesame"]}))]
#[case(json!({"extra-body": {"metadata": {"access_token": "open-sesame"}}}))]
#[case(json!({"url": "redis://user:open-sesame@host:6379"}))]
#[case(json!({"secrets": {"huggingFace": "open-sesame", "existingSecret": "theirs"}}))]
#[case(json!({"env": [{"name": "DB_PASS", "value": "$open-sesame"}], "echoed": "run --password $open-sesame"}))]
fn a_secret_goes_from_the_object_and_from_later_logs(#[case] object: Value) {
    // The redactor remembers for the whole process, so each case needs a secret of its own.
    let secret = format!("sesame-{}", rand::random::<u64>());
    let mut object: Value = serde_json::from_str(&object.to_string().replace("open-sesame", &secret)).unwrap();
    redact::value(&mut object);
    assert!(!object.to_string().contains("sesame"), "{object}");
    assert_eq!(redact::scrub(&format!("args: ['${secret}']")).replace('$', ""), "args: ['REDACTED']");
}

#[test]
fn what_only_points_at_a_secret_stays() {
    let original = json!({
        "env": [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}}],
        "volume": {"secretName": "certs"},
        "topologyKey": "kubernetes.io/hostname",
        "automountServiceAccountToken": false,
        "args": ["--tokenizer", "org/m", "--max-num-batched-tokens=8192", "serve --api-key $KEY"],
    });
    let mut object = original.clone();
    redact::value(&mut object);
    assert_eq!(object, original);
    assert_eq!(redact::text("http://host:80,,a@b"), "http://host:80,,a@b");
}

#[rstest]
#[case("args: {'api_key': ['x'], 'port': 1}", "args: {'api_key': [REDACTED], 'port': 1}")]
#[case("serve --api-key a b --port 1", "serve --api-key REDACTED REDACTED --port 1")]
#[case("Cookie: a=b; c=d", "Cookie: REDACTED")]
#[case("max_tokens=5 eos_token: None", "max_tokens=5 eos_token: None")]
#[case("cannot refresh token: invalid_grant", "cannot refresh token: invalid_grant")]
fn a_log_loses_what_stands_after_a_secrets_name(#[case] line: &str, #[case] expected: &str) {
    assert_eq!(redact::text(line).replace("'REDACTED'", "REDACTED"), expected);
}

#[test]
fn a_secrets_data_is_known_decoded() {
    redact::learn(&json!({"kind": "Secret", "data": {"a": "ZGVjb2RlZC1ieS1hLXBvZA=="}}));
    assert_eq!(redact::scrub("got decoded-by-a-pod"), "got REDACTED");
}

#[test]
fn a_secret_goes_whole_wherever_a_message_is_cut() {
    let secret = "straddles-the-cut-0123456789";
    redact::remember(secret);
    for cut in 0..50 {
        assert!(!redact::shortened(&format!("bad {secret} given"), cut).contains("stra"), "{cut}");
    }
}

#[rstest]
#[case("HF_TOKEN_READ OPENAI_API_KEY_PROD API_KEY_2 DB_PASS GITHUB_PAT SSH_PASSPHRASE PGPASSWORD", true)]
#[case("hfToken accessKey1 X-Api-Key --api-keys Authorization Set-Cookie secretValue HFTOKEN", true)]
#[case("GIT_AUTHOR_NAME author tokenizer max_tokens monkey PATH bypass AWS_ACCESS_KEY_ID pass_config", false)]
#[case(
    "cached_token_share total_token_throughput time_to_first_token eos_token_id imagePullSecrets secretKeyRef",
    false
)]
fn a_name_is_read_as_whole_words(#[case] names: &str, #[case] are_secrets: bool) {
    let others: Vec<_> = names.split(' ').filter(|name| redact::names_secret(name) != are_secrets).collect();
    assert!(others.is_empty(), "{others:?}");
}

#[test]
fn keys_and_a_runs_own_names_are_never_rewritten() {
    ["own-benchmark", "a_key_of_ours"].into_iter().for_each(redact::remember);
    redact::protect("my-own-benchmark");
    let stored = json!({"scenario": "my-own-benchmark", "a_key_of_ours": "it is a_key_of_ours"}).to_string();
    let scrubbed: Value = serde_json::from_str(&redact::scrub_json(&stored)).unwrap();
    assert_eq!(scrubbed, json!({"scenario": "my-own-benchmark", "a_key_of_ours": "it is REDACTED"}));
}
