use brixbench_model::{Note, agent};
use rstest::rstest;
use serde_json::json;

#[test]
fn the_version_is_the_release_and_a_digest_of_the_interface() {
    let version = agent::version();
    let (release, digest) = version.split_once('+').unwrap();
    assert_eq!((release, digest.len()), (env!("CARGO_PKG_VERSION"), 8));
}

#[rstest]
#[case(Note::Plain("warning: a model's name".into()), "plain", "warning: a model's name")]
#[case(Note::Warning("late".into()), "warning", "warning: late")]
fn a_note_keeps_its_kind_whatever_its_text(#[case] note: Note, #[case] kind: &str, #[case] shown: &str) {
    assert_eq!((&json!(note)["kind"], note.to_string()), (&json!(kind), shown.into()));
    assert_eq!(serde_json::from_value::<Note>(json!(note)).unwrap(), note);
}
