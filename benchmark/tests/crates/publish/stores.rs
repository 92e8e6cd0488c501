//! The real S3 client against stores on loopback, each with a behaviour that users or makers of a real one report.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use brixbench_publish::{Endpoint, Published, Settings};
use rstest::rstest;
use serde_json::json;

use crate::load::mock::{Mock, Request, hang_up};
use crate::publish::settings::variables;
use crate::publish::upload::{AGGREGATE, INDEX, measured, rows, run};

const UNCONDITIONAL: &str = "TOS_S3_UNCONDITIONAL_WRITES=true";
/// Enough to use up the tries that a store gets if it does not answer at all.
const BUSY_REQUESTS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Quirk {
    /// Amazon S3, to keys without `s3:ListBucket`: an absent object is a 403.
    NoListing,
    /// The same, to keys without `s3:GetObject`.
    NoReading,
    /// Any store, to keys that it does not know.
    WrongKeys,
    /// Ceph RGW and DigitalOcean Spaces: an ETag in quotes never matches.
    UnquotedETags,
    /// Backblaze B2: a conditional write is a 501.
    NoConditions,
    /// A proxy that compresses makes ETags weak, and a weak one never meets `If-Match`.
    WeakETags,
    /// SeaweedFS after a restart (500), or a store that limits the rate (503, 429): the first requests get this status.
    BusyAtFirst(u16),
}

use Quirk::*;

/// Each object's text, and the number of the request that wrote it as its ETag.
type Objects = BTreeMap<String, (String, usize)>;

struct Store {
    mock: Mock,
    objects: Arc<Mutex<Objects>>,
}

impl Store {
    fn start(quirks: &'static [Quirk]) -> Self {
        brixbench_load::install_tls();
        let objects = Arc::new(Mutex::new(Objects::new()));
        let shared = objects.clone();
        let mock = Mock::start(move |request, out| {
            let (status, body, version) = match answer(quirks, request, &mut shared.lock().unwrap()) {
                Ok((body, version)) => (200, body, version),
                Err((status, code)) => (status, format!("<Error><Code>{code}</Code></Error>"), 0),
            };
            let weak = if quirks.contains(&WeakETags) { "W/" } else { "" };
            let headers = format!("etag: {weak}\"{version}\"\r\ncontent-length: {}", body.len());
            out.write_all(format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").as_bytes())
        });
        Self { mock, objects }
    }

    fn variables(&self, changes: &str) -> String {
        format!("{changes} BENCHMARK_TOS_PREFIX=/ TOS_ENDPOINT=http://127.0.0.1:{}", self.mock.port)
    }

    async fn publish(&self, id: &str, changes: &str) -> Result<Published> {
        let settings = Settings::from_env(variables(&self.variables(changes)))?;
        let run = run(id, 0, json!([measured()]));
        brixbench_publish::publish(run.path(), run.path(), &settings).await
    }

    /// How many runs the index and the aggregate have.
    fn listed(&self) -> [usize; 2] {
        let objects = self.objects.lock().unwrap();
        let text = |name| objects.get(name).map_or("", |(text, _)| text);
        [text(INDEX).lines().count(), rows(text(AGGREGATE)).len()]
    }
}

fn answer(quirks: &[Quirk], request: &Request, objects: &mut Objects) -> Result<(String, usize), (u16, &'static str)> {
    let key = request.head.split(' ').nth(1).unwrap().strip_prefix("/team/").unwrap();
    if quirks.contains(&WrongKeys) {
        return Err((403, "InvalidAccessKeyId"));
    }
    if let [BusyAtFirst(status)] = quirks
        && request.number < BUSY_REQUESTS
    {
        return Err((*status, "SlowDown"));
    }
    if request.head.starts_with("GET") {
        return match objects.get(key) {
            _ if quirks.contains(&NoReading) => Err((403, "AccessDenied")),
            Some(object) => Ok(object.clone()),
            None if quirks.contains(&NoListing) => Err((403, "AccessDenied")),
            None => Err((404, "NoSuchKey")),
        };
    }
    let (if_match, if_none_match) = (request.header("if-match"), request.header("if-none-match"));
    if quirks.contains(&NoConditions) && if_match.or(if_none_match).is_some() {
        return Err((501, "NotImplemented"));
    }
    let quote = if quirks.contains(&UnquotedETags) { "" } else { "\"" };
    let e_tag = objects.get(key).map(|(_, version)| format!("{quote}{version}{quote}"));
    if (if_none_match.is_some() && e_tag.is_some()) || (if_match.is_some() && if_match != e_tag.as_deref()) {
        return Err((412, "PreconditionFailed"));
    }
    objects.insert(key.into(), (request.text.clone(), request.number));
    Ok((String::new(), request.number))
}

#[rstest]
#[case::plain(&[])]
#[case::no_listing(&[NoListing])]
#[case::unquoted_e_tags(&[UnquotedETags])]
#[case::both(&[NoListing, UnquotedETags])]
#[tokio::test]
async fn publishers_at_once_lose_no_row(#[case] quirks: &'static [Quirk]) {
    let store = Store::start(quirks);
    futures::future::try_join_all(["a", "b", "c", "d"].map(|id| store.publish(id, ""))).await.unwrap();
    assert_eq!(store.listed(), [4, 4]);

    let has_quotes = |request: &Request| request.header("if-match").is_none_or(|e_tag| e_tag.starts_with('"'));
    assert_eq!(store.mock.requests().iter().all(has_quotes), !quirks.contains(&UnquotedETags));
}

#[tokio::test]
async fn a_busy_store_is_waited_for() {
    let stores = [&[BusyAtFirst(500)], &[BusyAtFirst(503)], &[BusyAtFirst(429)]].map(|quirks| Store::start(quirks));
    futures::future::try_join_all(stores.iter().map(|store| store.publish("a", ""))).await.unwrap();
    assert_eq!(stores.map(|store| store.listed()), [[1, 1]; 3]);
}

#[tokio::test]
async fn a_store_that_does_not_answer_is_given_up_after_three_tries() {
    let store = Store { mock: Mock::start(|_, _| hang_up()), ..Store::start(&[]) };
    let error = store.publish("a", "").await.unwrap_err().to_string();
    assert!(error.contains("cannot read runs/a/metadata.json"), "{error}");
    assert_eq!(store.mock.requests().len(), 3);
}

#[tokio::test]
async fn a_lone_publisher_may_do_without_conditional_writes() {
    let store = Store::start(&[NoConditions]);
    for id in ["a", "b", "a"] {
        store.publish(id, UNCONDITIONAL).await.unwrap();
    }
    assert_eq!(store.listed(), [2, 2]);
}

#[rstest]
#[case::no_conditions(&[NoConditions], "", "if only one publishes at a time, set TOS_S3_UNCONDITIONAL_WRITES=true")]
#[case::wrong_keys(&[WrongKeys], "", "InvalidAccessKeyId</Code></Error>; check the keys")]
#[case::no_reading(&[NoReading], "", "it exists, so the keys lack s3:GetObject")]
#[case::blind_overwrite(&[NoConditions, NoListing], UNCONDITIONAL, "absent and the keys lack s3:ListBucket")]
#[case::weak_e_tags(&[WeakETags], "", "refuses the object's own ETag in If-Match")]
#[tokio::test]
async fn what_cannot_be_done_safely_is_named_and_leaves_the_index_alone(
    #[case] quirks: &'static [Quirk],
    #[case] changes: &str,
    #[case] cause: &str,
) {
    let store = Store::start(quirks);
    let index = ("{\"run_id\":\"earlier\"}\n".to_owned(), 0);
    store.objects.lock().unwrap().insert(INDEX.into(), index.clone());
    let error = store.publish("a", changes).await.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
    assert_eq!(store.objects.lock().unwrap()[INDEX], index);
}

#[rstest]
#[case(&[], "is not a published run")]
#[case(&[NoListing], "either it is absent and the keys lack s3:ListBucket")]
#[tokio::test]
async fn fetching_an_absent_run_says_so(#[case] quirks: &'static [Quirk], #[case] expected: &str) {
    let (store, folder) = (Store::start(quirks), tempfile::tempdir().unwrap());
    let endpoint = Endpoint::from_env(variables(&store.variables(""))).unwrap();
    let error = brixbench_publish::fetch("s3://team/runs/a", &endpoint, folder.path()).await.unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}
