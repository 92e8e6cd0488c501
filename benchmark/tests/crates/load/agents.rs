//! Agent sessions: their prompts, their order, and how they fill slots.

use std::collections::BTreeSet;

use brixbench_model::{LoadJob, Record};
use rstest::rstest;
use serde_json::{Value, json};

use crate::load::mock::{self, Mock, Request};
use crate::load::support::{Run, assert_contains, error, file, job, lines, run};

const MS: i64 = 1_000_000;
const FLAGS: &str = "--backend openai-chat --dataset-name agent_trace --session-header x-key --request-id-prefix r";

fn request(t: f64, input: u32, output: u32, hashes: &[u32], api_time: f64) -> Value {
    json!({"t": t, "type": "s", "model": "big", "in": input, "out": output, "hash_ids": hashes, "api_time": api_time})
}

fn session(requests: &[Value]) -> Value {
    json!({"id": "demo", "models": ["big"], "block_size": 64, "hash_id_scope": "local", "requests": requests})
}

/// Two turns, with a child of two turns between them.
fn with_child() -> Value {
    let turns = [request(2.5, 140, 20, &[10, 11], 1.0), request(4.0, 200, 15, &[10, 11, 12], 1.5)];
    let child = json!({"t": 2.5, "type": "subagent", "duration_ms": 3000, "requests": turns});
    session(&[request(0.0, 200, 70, &[0, 1, 2], 2.0), child, request(6.0, 400, 30, &[0, 1, 2, 3, 4, 5], 1.2)])
}

struct Replay {
    requests: Vec<Request>,
    run: Run,
}

impl Replay {
    /// A second of the trace takes 10 ms.
    fn of(sessions: &[Value], flags: &str) -> Self {
        let file = file(".jsonl", lines(sessions));
        Self::with(&format!("--dataset-path {} --time-scale 0.01 {flags}", file.path().display()), |_| {})
    }

    fn with(flags: &str, change: impl FnOnce(&mut LoadJob)) -> Self {
        let mock = Mock::start(mock::reply);
        let mut job = job(&mock, &format!("{FLAGS} {flags}"));
        change(&mut job);
        let run = run(&job);
        Self { requests: mock.requests(), run }
    }

    fn get(&self, id: &str) -> &Request {
        self.requests.iter().find(|it| it.header("x-request-id") == Some(&format!("r{id}"))).unwrap()
    }

    fn roles(&self, id: &str) -> Vec<(&str, usize)> {
        messages(self.get(id)).map(|(role, text)| (role, text.split(' ').count())).collect()
    }

    /// How many words two prompts begin with alike.
    fn shared(&self, a: &str, b: &str) -> usize {
        let words = |id| messages(self.get(id)).flat_map(|(_, text)| text.split(' '));
        words(a).zip(words(b)).take_while(|(a, b)| a == b).count()
    }

    /// The prompts' lengths, chain by chain.
    fn chains(&self) -> Vec<Vec<u32>> {
        let chains = self.run.measured.chunk_by(|a, b| (a.id, a.chain) == (b.id, b.chain));
        chains.map(|chain| chain.iter().map(|record| record.requested_input_tokens).collect()).collect()
    }
}

fn messages(request: &Request) -> impl Iterator<Item = (&str, &str)> {
    let messages = request.body["messages"].as_array().unwrap().iter();
    messages.map(|message| (message["role"].as_str().unwrap(), message["content"].as_str().unwrap()))
}

#[test]
fn prompts_have_the_recorded_lengths_roles_and_sharing() {
    let replay = Replay::of(&[with_child()], "");
    assert_eq!(replay.roles("0"), [("user", 200)]);
    assert_eq!(replay.roles("0-turn1"), [("user", 192), ("assistant", 128), ("user", 80)]);
    assert_eq!(replay.roles("0-chain1-turn1"), [("user", 128), ("assistant", 64), ("user", 8)]);
    assert_eq!(
        [("0", "0-turn1"), ("0-chain1", "0-chain1-turn1"), ("0", "0-chain1")].map(|(a, b)| replay.shared(a, b)),
        [192, 128, 0]
    );
    let body = &replay.get("0").body;
    assert_eq!((&body["max_completion_tokens"], &body["ignore_eos"]), (&json!(70), &json!(true)));

    let blocks = |tokens: fn(&Record) -> Option<u32>| replay.run.measured.iter().filter_map(tokens).sum::<u32>() / 64;
    assert_eq!((blocks(|it| it.ideal_cached_tokens), blocks(|it| it.hashed_tokens)), (5, 14));
}

#[test]
fn the_system_prompt_takes_whole_blocks() {
    let mut session = with_child();
    (session["tool_tokens"], session["system_tokens"]) = (json!(50), json!(20));
    assert_eq!(Replay::of(&[session], "").roles("0"), [("system", 128), ("user", 72)]);
}

#[test]
fn a_child_follows_its_parents_turn_and_the_next_turn_waits_for_it() {
    let replay = Replay::of(&[with_child()], "--parent-session-header x-parent");
    let [first, second, child, last_of_child] = &replay.run.measured[..] else { panic!() };
    assert!(child.sent_ns >= first.end_ns);
    assert_eq!(last_of_child.scheduled_ns, child.end_ns + 5 * MS);
    assert_eq!(second.scheduled_ns, last_of_child.end_ns);

    let header = |id, name| replay.get(id).header(name);
    assert_eq!(header("0", "x-key"), header("0-turn1", "x-key"));
    assert_ne!(header("0", "x-key"), header("0-chain1", "x-key"));
    assert_eq!((header("0", "x-parent"), header("0-chain1", "x-parent")), (None, header("0", "x-key")));
}

#[rstest]
#[case::interleaved(
    &[(0.0, &[0, 1][..]), (2.0, &[0, 7, 8]), (4.0, &[0, 1, 2, 3]), (6.0, &[0, 7, 8, 9, 10]), (8.0, &[0, 1, 2, 3, 4, 5])],
    &[&[128, 256, 384][..], &[192, 320]],
)]
#[case::overlapping_in_time(&[(0.0, &[0, 1][..]), (0.5, &[0, 1, 2]), (2.0, &[0, 1, 5, 6])], &[&[128, 256][..], &[192]])]
#[case::an_edited_context(&[(0.0, &[0, 1, 2][..]), (2.0, &[0, 7]), (4.0, &[0, 7, 8, 9])], &[&[192, 128, 256][..]])]
fn hidden_agents_get_chains_of_their_own(#[case] turns: &[(f64, &[u32])], #[case] chains: &[&[u32]]) {
    let turns: Vec<_> = turns.iter().map(|(t, ids)| request(*t, 64 * ids.len() as u32, 100, ids, 1.0)).collect();
    assert_eq!(Replay::of(&[session(&turns)], "").chains(), chains);
}

#[test]
fn a_slot_holds_a_whole_tree_and_its_next_session_has_other_text() {
    let replay = Replay::of(&[with_child()], "--num-prompts 2 --max-concurrency 1");
    let (first, second) = replay.run.measured.split_at(4);
    assert!(first.iter().all(|earlier| second.iter().all(|later| later.sent_ns >= earlier.end_ns)));
    assert_eq!((second.len(), replay.shared("0", "1"), replay.run.header.planned), (4, 0, Some(8)));
    assert_ne!(replay.get("0").header("x-key"), replay.get("1").header("x-key"));
}

#[test]
fn a_session_joined_midway_first_sends_its_history_for_one_token() {
    let replay = Replay::of(&[with_child()], "--max-concurrency 1 --session-start 0.5,0.5");
    let warmup = replay.run.warmup.iter().map(|it| (it.chain, it.turn, it.requested_output_tokens));
    assert_eq!(warmup.collect::<Vec<_>>(), [(Some(0), 0, Some(1)), (Some(1), 0, Some(1))]);
    assert_eq!(replay.chains(), [[400], [200]]);
    assert_eq!(replay.shared("warmup-0", "0-turn1"), 192);
    assert_eq!(replay.get("warmup-0").header("x-key"), replay.get("0-turn1").header("x-key"));
}

#[test]
fn long_pauses_are_capped_and_a_duration_ends_sessions() {
    let slow = [session(&[request(0.0, 64, 1, &[0], 1.0), request(9e5, 128, 1, &[0, 1], 1.0)])];
    let capped = Replay::of(&slow, "--max-idle-sec 3").run.measured;
    assert_eq!((capped[1].scheduled_ns - capped[0].end_ns + MS / 2) / MS, 20);
    assert_eq!(Replay::of(&slow, "--max-concurrency 1 --duration 0.5").chains(), [[64]]);
}

const GENERATED: &str = "--num-prompts 4 --agent-turns 3 --agent-children 1 --agent-child-turns 2 --agent-think-ms 1";

#[test]
fn generated_sessions_follow_their_seed_and_clients_share_them_out() {
    let texts = |replay: Replay| replay.requests.into_iter().map(|request| request.text).collect::<BTreeSet<_>>();
    let whole = Replay::with(GENERATED, |_| {});
    assert_eq!(whole.chains().iter().map(Vec::len).collect::<Vec<_>>(), [3, 2].repeat(4));
    assert!(whole.chains().iter().all(|chain| chain.is_sorted()));
    assert_eq!(whole.shared("0", "0-chain1"), 2048);
    assert_ne!(Replay::with(&format!("{GENERATED} --seed 1"), |_| {}).chains(), whole.chains());

    let part = |client| texts(Replay::with(GENERATED, |job| (job.client, job.clients) = (client, 2)));
    let (even, odd) = (part(0), part(1));
    assert_eq!((even.len(), &even | &odd), (10, texts(whole)));
}

#[test]
fn a_folder_reads_like_lines() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.json"), format!("\u{feff}{:#}", with_child()).replace('\n', "\r\n")).unwrap();
    std::fs::write(folder.path().join("README.md"), "no session").unwrap();
    let replay = Replay::with(&format!("--dataset-path {} --time-scale 0", folder.path().display()), |_| {});
    assert_eq!(replay.chains(), [[200, 400], [140, 200]]);
}

#[rstest]
#[case("\"in\":400,", "", ":2: requests[2]: `in` is missing")]
#[case("\"in\":140,", "\"in\":1.5,", ":2: requests[1]: requests[0]: `in` must be a whole number")]
#[case("\"block_size\":64", "\"block_size\":0", ":2: `block_size` must be from 1")]
#[case("\"local\"", "\"global\"", ":2: `hash_id_scope` must be `local`")]
#[case("\"subagent\"", "\"x\"", ":2: requests[1]: `type` must be n, s or subagent")]
#[case("[10,11]", "[10,[]]", ":2: invalid type: sequence, expected a hash id")]
fn a_bad_session_is_named(#[case] from: &str, #[case] to: &str, #[case] message: &str) {
    let file = file(".jsonl", format!("{}\n{}\n", with_child(), with_child().to_string().replacen(from, to, 1)));
    let error = error(&job(&Mock::start(mock::reply), &format!("{FLAGS} --dataset-path {}", file.path().display())));
    assert_contains(&error, &format!("{}{message}", file.path().display()));
}

#[rstest]
#[case::capitals("hash_ids", "Hash_IDs")]
#[case::a_number_in_quotes(r#""block_size":64"#, r#""Block Size":"64""#)]
fn a_session_reads_as_people_save_it(#[case] from: &str, #[case] to: &str) {
    let session = serde_json::from_str(&with_child().to_string().replace(from, to)).unwrap();
    assert_eq!(Replay::of(&[session], "").shared("0", "0-turn1"), 192);
}

#[test]
fn hashes_of_another_block_size_are_refused() {
    let file = file(".jsonl", with_child().to_string().replace(r#""block_size":64"#, r#""block_size":8"#));
    let error = error(&job(&Mock::start(mock::reply), &format!("{FLAGS} --dataset-path {}", file.path().display())));
    assert_contains(&error, "most hashes do not fit their lengths in blocks of 8");
}
