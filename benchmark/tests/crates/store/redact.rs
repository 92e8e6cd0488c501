use brixbench_store::{Redactor, redact};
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
#[case(json!({"url": "redis://user:open-sesame@host:6379"}))]
fn a_secret_goes_from_the_object_and_from_later_logs(#[case] mut object: Value) {
    let mut redactor = Redactor::default();
    redactor.value(&mut object);
    assert!(!object.to_string().contains("sesame"), "{object}");
    assert_eq!(redactor.scrub("args: ['open-sesame']"), "args: ['REDACTED']");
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
    Redactor::default().value(&mut object);
    assert_eq!(object, original);
    assert_eq!(redact::text("http://host:80,,a@b"), "http://host:80,,a@b");
}
