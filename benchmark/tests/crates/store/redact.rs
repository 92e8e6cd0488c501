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
fn a_secret_goes_from_the_object_and_from_later_logs(#[case] object: Value) {
    // The redactor remembers for the whole process, so each case needs a secret of its own.
    let secret = format!("sesame-{}", rand::random::<u64>());
    let mut object: Value = serde_json::from_str(&object.to_string().replace("open-sesame", &secret)).unwrap();
    redact::value(&mut object);
    assert!(!object.to_string().contains("sesame"), "{object}");
    assert_eq!(redact::scrub(&format!("args: ['{secret}']")), "args: ['REDACTED']");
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
