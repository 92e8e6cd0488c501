//! Bytes that do not fit a socket's buffers, and ends that come together with bytes, with and without TLS.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use brixbench_model::FailureClass::{Cut, Http};
use brixbench_model::Record;
use rstest::rstest;

use crate::load::mock::{self, CHUNKED, DONE, Mock, Request, TOKEN, chunk, hang_up};
use crate::load::support::{class, job, run};

/// Its words take about 10 MB, which is more than Linux buffers for a socket.
const LONG_PROMPT: usize = 2_000_000;

fn send(
    is_secure: bool,
    flags: &str,
    answer: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
) -> (Vec<Request>, Vec<Record>) {
    let (mock, scheme) = if is_secure { (Mock::secure(answer).0, "https") } else { (Mock::start(answer), "http") };
    let flags = format!("--insecure --base-url {scheme}://127.0.0.1:{} --max-concurrency 1 {flags}", mock.port);
    let measured = run(&job(&mock, &flags)).measured;
    (mock.requests(), measured)
}

#[rstest]
fn a_long_request_arrives_whole_on_a_new_and_on_a_kept_connection(#[values(false, true)] is_secure: bool) {
    let (requests, records) =
        send(is_secure, &format!("--num-prompts 2 --random-input-len {LONG_PROMPT}"), mock::reply);
    let words = |request: &Request| request.body["prompt"].as_str().unwrap().split(' ').count();
    assert_eq!(Vec::from_iter(requests.iter().map(|it| (it.connection, words(it)))), [(0, LONG_PROMPT); 2]);
    assert_eq!(Vec::from_iter(records.iter().map(class)), [None; 2]);
}

#[rstest]
fn a_reply_that_comes_in_one_long_burst_is_read_to_its_end(#[values(false, true)] is_secure: bool) {
    const TOKENS: usize = 100_000;
    let reply = CHUNKED.to_owned() + &chunk(TOKEN).repeat(TOKENS) + &chunk(DONE) + &chunk("");
    let flags = format!("--random-output-len {TOKENS}");
    let (_, records) = send(is_secure, &flags, move |_, out| out.write_all(reply.as_bytes()));
    assert_eq!((class(&records[0]), records[0].itl_us.len()), (None, TOKENS - 1));
}

#[rstest]
fn a_close_right_behind_a_token_is_noticed_without_a_timeout(#[values(false, true)] is_secure: bool) {
    let (_, records) = send(is_secure, "--num-prompts 50 --stall-timeout-sec 5", |_, out| {
        out.write_all((CHUNKED.to_owned() + &chunk(TOKEN)).as_bytes()).and_then(|()| hang_up())
    });
    let outcomes = Vec::from_iter(records.iter().map(|record| (class(record), record.first_token_ns.is_some())));
    assert_eq!(outcomes, [(Some(Cut), true); 50]);
}

#[test]
fn a_refusal_before_the_request_is_read_is_reported_as_such() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--port {} --random-input-len {LONG_PROMPT}", listener.local_addr().unwrap().port());
    thread::spawn(move || {
        let mut socket = BufReader::new(listener.accept()?.0);
        socket.get_ref().set_nodelay(true)?;
        socket.read_line(&mut String::new())?;
        mock::respond(socket.get_mut(), 413, "too long")
    });
    let record = &run(&job(&Mock::start(mock::reply), &flags)).measured[0];
    assert_eq!((class(record), record.http_status), (Some(Http), Some(413)));
}
