//! Nothing here opens a connection.

use brixbench_publish::{Endpoint, Settings};
use rstest::rstest;

const COMPLETE: &str =
    "BENCHMARK_TOS_BUCKET=team TOS_ENDPOINT=http://127.0.0.1:9 TOS_ACCESS_KEY=id TOS_SECRET_KEY=store-secret";

/// A complete set of variables, with `changes` on top.
pub fn variables(changes: &str) -> impl Fn(&str) -> Option<String> {
    move |name| {
        let mut pairs = changes.split(' ').chain(COMPLETE.split(' ')).filter_map(|pair| pair.split_once('='));
        pairs.find(|(known, _)| *known == name).map(|(_, value)| value.into())
    }
}

#[rstest]
#[case("BENCHMARK_TOS_BUCKET=", "no default bucket")]
#[case("BENCHMARK_TOS_BUCKET=s3://team", "not a bucket's name")]
#[case("BENCHMARK_TOS_PREFIX=a/../b", "BENCHMARK_TOS_PREFIX")]
#[case("BENCHMARK_PUBLISH_TIER=ful", "did you mean `full`")]
#[case("TOS_ENDPOINT=", "no default endpoint")]
#[case("TOS_ENDPOINT=ftp://store.invalid", "http or https")]
#[case("TOS_ENDPOINT=http://me:pw@store.invalid", "no login")]
#[case("TOS_SECRET_KEY=", "set both TOS_ACCESS_KEY and TOS_SECRET_KEY")]
#[case("TOS_ACCESS_KEY=a\nb", "a character that no key has")]
#[case("TOS_ACCESS_KEY= TOS_SECRET_KEY=", "the store needs TOS_ACCESS_KEY")]
#[case("TOS_S3_FORCE_PATH_STYLE=maybe", "expected true or false")]
#[case("TOS_S3_UNCONDITIONAL_WRITES=maybe", "expected true or false")]
fn refuses(#[case] changes: &str, #[case] expected: &str) {
    let message = format!("{:#}", Settings::from_env(variables(changes)).err().unwrap());
    assert!(message.contains(expected), "{message}");
}

#[rstest]
#[case("TOS_ENDPOINT=store.invalid", "https://team.store.invalid")]
#[case("TOS_ENDPOINT=tos-cn-beijing.invalid", "https://team.tos-s3-cn-beijing.invalid")]
#[case("TOS_ENDPOINT=store.invalid/s3/ TOS_S3_FORCE_PATH_STYLE=yes", "https://store.invalid/s3/team")]
#[case("TOS_ENDPOINT=http://localhost:9", "http://localhost:9/team")]
#[case("TOS_ACCESS_KEY= TOS_SECRET_KEY= AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b", "http://127.0.0.1:9/team")]
fn finds_the_bucket(#[case] changes: &str, #[case] expected: &str) {
    assert_eq!(Endpoint::from_env(variables(changes)).unwrap().bucket_url("team").unwrap(), expected);
}
