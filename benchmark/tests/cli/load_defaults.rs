//! What `brixbench load` does by default so that a cache or a delayed acknowledgement cannot pose as the server's speed.

use std::time::Duration;

use rstest::rstest;
use serde_json::{Value, json};

use crate::load::mock::{CHUNKED, DONE, Mock, TOKEN, chunk};
use crate::support::project::Project;

/// Gives what it printed, and its result. A busy machine can make any run client-limited, so the exit code is ignored.
fn load(project: &Project, mock: &Mock, flags: &str) -> (String, Value) {
    let words = format!("load --port {} --model m --tokenizer builtin --result-filename r.json {flags}", mock.port);
    let said = String::from_utf8(project.command(&words).output().unwrap().stderr).unwrap();
    (said, brixbench_store::files::read_json(&project.path().join("r.json")).unwrap())
}

#[rstest]
#[case::text(json!("one two three"))]
#[case::token_ids(json!([5, 6, 7]))]
fn a_second_load_of_one_log_sends_other_openings(#[case] prompt: Value) {
    let mock = Mock::start(|_, socket| write!(socket, "{CHUNKED}{}{}", chunk(&format!("{TOKEN}{DONE}")), chunk("")));
    let project = Project::with(&[("log.jsonl", &json!({"prompt": prompt, "max_tokens": 1}).to_string())]);
    for salt in ["", "", "--salt 0"] {
        load(&project, &mock, &format!("--dataset-name requests --dataset-path log.jsonl {salt}"));
    }
    let sent: Vec<_> = mock.requests().iter().map(|request| request.body["prompt"].clone()).collect();
    assert!(sent[0] != sent[1] && sent[2] == prompt, "{sent:?}");
    assert!(sent[0].to_string().ends_with(&prompt.to_string()[1..]), "{sent:?}");
}

/// The connections from `first_waiting` on leave Nagle's algorithm on.
#[cfg(target_os = "linux")]
fn server_that_waits(first_waiting: usize) -> Mock {
    let connections = std::sync::atomic::AtomicUsize::new(0);
    let accept = move |socket: std::net::TcpStream| {
        let number = connections.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        socket.set_nodelay(number < first_waiting).map(|()| socket).unwrap()
    };
    Mock::wrapped(accept, move |request, socket| {
        socket.write_all(CHUNKED.as_bytes())?;
        std::thread::sleep(Duration::from_millis(2));
        socket.write_all((chunk(&format!("{TOKEN}{DONE}")) + &chunk("")).as_bytes())?;
        if request.connection < first_waiting { crate::load::mock::hang_up() } else { Ok(()) }
    })
}

#[cfg(target_os = "linux")]
#[rstest]
#[case::always(0)]
#[case::except_once(1)]
fn a_server_that_waits_for_an_acknowledgement_is_measured_without_the_wait_and_named(#[case] first_waiting: usize) {
    let (mock, project) = (server_that_waits(first_waiting), Project::with(&[]));
    let flags = "--num-prompts 15 --max-concurrency 1 --output-len 1";
    let (said, quick) = load(&project, &mock, &format!("{flags} --num-warmups 30"));
    let (_, ordinary) = load(&project, &mock, &format!("{flags} --quick-ack false"));
    let [quick, ordinary] = [quick, ordinary].map(|result| result["median_ttft_ms"].as_f64().unwrap());
    assert!(ordinary >= 39.0 && quick < ordinary, "{quick} and {ordinary}");
    assert!(quick >= 30.0 || said.contains("an ordinary client would likely wait 40 ms"), "{said}");
}

#[test]
fn the_salt_leaves_a_billing_header_at_the_start_of_its_block() {
    let mock = Mock::start(crate::load::mock::reply);
    let system = ["x-anthropic-billing-header: cch=1", "rules"].map(|text| json!({"type": "text", "text": text}));
    let row = json!({"system": system, "messages": [{"role": "user", "content": "task"}], "max_tokens": 1});
    let project = Project::with(&[("log.jsonl", &row.to_string())]);
    load(&project, &mock, "--dataset-name requests --dataset-path log.jsonl");
    let sent = &mock.requests()[0].body["system"];
    assert!(sent[0] == system[0] && sent[1] != system[1], "{sent}");
}

#[test]
fn an_earlier_result_of_the_same_name_is_kept_with_its_records() {
    let (mock, project) = (Mock::start(crate::load::mock::reply), Project::with(&[]));
    (1..=3).for_each(|count| _ = load(&project, &mock, &format!("--num-prompts {count}")));
    for (count, ending) in [(1, ".~1~"), (2, ".~2~"), (3, "")] {
        let result: Value = brixbench_store::files::read_json(&project.path().join(format!("r.json{ending}"))).unwrap();
        let (_, records, _) =
            brixbench_store::records_file::read(&project.path().join(format!("r.records.arrow{ending}"))).unwrap();
        assert_eq!((&result["num_prompts"], records.len()), (&json!(count), count));
    }
}
