//! The client against servers that are slow, rude or absent. No test sets an upper bound on a time.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::thread::{self, sleep};
use std::time::Duration;

use brixbench_load::Control;
use brixbench_model::FailureClass::{Cancelled, Connect, Cut, Timeout};
use brixbench_model::LoadJob;
use brixbench_store::records_file;
use jiff::{SignedDuration, Timestamp};
use rstest::rstest;

use crate::load::mock::{self, CHUNKED, DONE, Mock, TOKEN, chunk, hang_up};
use crate::load::support::{self, assert_contains, class, error, job, prompts, run, sent};

#[test]
fn the_wait_for_the_cap_is_recorded() {
    let mock = Mock::start(|request, out| {
        sleep(Duration::from_millis(50));
        mock::reply(request, out)
    });
    let run = run(&job(&mock, "--num-prompts 8 --request-rate 100 --burstiness inf --max-concurrency 1"));
    assert_eq!(run.measured.len(), 8);
    for pair in run.measured.windows(2) {
        assert_eq!(pair[1].scheduled_ns - pair[0].scheduled_ns, 10_000_000);
        assert_eq!(pair[1].admitted_ns, pair[0].end_ns);
        assert!(pair[1].sent_ns >= pair[1].admitted_ns);
        assert!(pair[1].first_token_ns.unwrap() - pair[1].sent_ns >= 50_000_000);
    }
    assert!(run.measured[7].admitted_ns - run.measured[7].scheduled_ns >= 280_000_000);
}

#[test]
fn the_cap_is_reached_and_its_connections_are_kept() {
    let all_in = Barrier::new(4);
    let mock = Mock::start(move |request, out| {
        all_in.wait();
        mock::reply(request, out)
    });
    let run = run(&job(&mock, "--num-prompts 12 --num-warmups 4 --max-concurrency 4"));
    assert_eq!(run.measured.iter().map(class).collect::<Vec<_>>(), [None; 12]);
    assert_eq!(mock.requests().iter().map(|request| request.connection).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn a_server_that_closes_kept_connections_loses_no_request() {
    let mock = Mock::start(|request, out| mock::reply(request, out).and_then(|()| hang_up()));
    let run = run(&job(&mock, "--num-prompts 60 --max-concurrency 2"));
    assert_eq!(run.measured.iter().map(class).collect::<Vec<_>>(), [None; 60]);
    assert_eq!(mock.requests().len(), 60);
}

#[test]
fn a_request_dropped_on_a_fresh_connection_is_not_sent_again() {
    let mock = Mock::start(|_, _| hang_up());
    assert_eq!((class(&run(&job(&mock, "")).measured[0]), mock.requests().len()), (Some(Cut), 1));
}

#[rstest]
#[case::silence(String::new())]
#[case::after_a_token(CHUNKED.to_owned() + &chunk(TOKEN))]
fn a_stall_times_out_in_spite_of_comments(#[case] start: String) {
    let mock = Mock::start(move |_, out| {
        out.write_all(start.as_bytes())?;
        while !start.is_empty() {
            out.write_all(chunk(": ping\n\n").as_bytes())?;
            sleep(Duration::from_millis(10));
        }
        Ok(())
    });
    let record = run(&job(&mock, "--stall-timeout-sec 0.1")).measured.remove(0);
    assert_eq!(class(&record), Some(Timeout));
    assert!(record.end_ns - record.sent_ns >= 100_000_000);
}

#[test]
fn done_ends_a_request_whose_body_stays_open_and_missing_usage_is_an_estimate() {
    let head = CHUNKED.replacen("\r\n", "\r\nTarget-Pod: a\r\nX-Mine: b\r\nX-Other: c\r\n", 1);
    let mock = Mock::start(move |_, out| out.write_all((head.clone() + &chunk(&(TOKEN.repeat(3) + DONE))).as_bytes()));
    let job = LoadJob { keep_headers: vec!["X-Mine".into()], ..job(&mock, "--output-len 512 --save-detailed") };
    let record = run(&job).measured.remove(0);
    assert_eq!((record.failure, record.output_tokens, record.tokens_estimated), (None, 3, true));
    assert_eq!(record.text.as_deref(), Some(" a a a"));
    assert_eq!(record.headers, [("target-pod".into(), "a".into()), ("x-mine".into(), "b".into())]);
}

#[test]
fn the_ready_check_waits_for_a_real_completion() {
    let mock = Mock::start(|request, out| match request.number {
        0 => mock::respond(out, 404, ""),
        1 => mock::respond(out, 500, ""),
        _ => mock::reply(request, out),
    });
    assert_eq!(class(&run(&job(&mock, "--ready-check-timeout-sec 60")).measured[0]), None);
    assert_eq!(mock.requests().len(), 4);
    let never = Mock::start(|_, out| mock::respond(out, 503, "loading"));
    assert_contains(&error(&job(&never, "--ready-check-timeout-sec 1")), "was not ready within 1 s");
}

#[test]
fn plain_http_behind_an_https_address_fails_to_connect() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--insecure --base-url https://{}", listener.local_addr().unwrap());
    thread::spawn(move || mock::respond(&mut listener.accept().unwrap().0, 400, ""));
    assert_eq!(class(&run(&job(&Mock::start(mock::reply), &flags)).measured[0]), Some(Connect));
}

#[test]
fn records_are_on_disk_during_the_run_and_a_stop_cancels_what_is_in_flight() {
    let mock = Mock::start(|request, out| if request.number < 5 { mock::reply(request, out) } else { Ok(()) });
    let (dir, control) = (tempfile::tempdir().unwrap(), Control::default());
    let path = dir.path().join("records.arrow");
    let prepared = brixbench_load::prepare(&job(&mock, "--num-prompts 10 --max-concurrency 2"), &control).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| prepared.run(None, &path, &control).unwrap());
        while mock.requests().len() < 7 || !records_file::read(&path).is_ok_and(|(_, records, _)| records.len() == 5) {
            sleep(Duration::from_millis(10));
        }
        let progress = control.progress();
        control.stop();
        assert_eq!((progress.planned, progress.finished, progress.in_flight), (Some(10), 5, 2));
    });
    let classes: Vec<_> = support::read(&path, &control).measured.iter().filter_map(class).collect();
    assert_eq!(classes, [Cancelled; 2]);
}

#[test]
fn a_duration_bounds_admissions_instead_of_a_count() {
    let (_, run) = sent("--duration 0.3", |_| {});
    assert_eq!(run.header.planned, None);
    assert!(run.measured.iter().all(|record| record.failure.is_none() && record.scheduled_ns == record.admitted_ns));
    assert!(run.measured.iter().skip(1).all(|record| record.admitted_ns < 300_000_000));
    let (requests, run) = sent("--duration 0.105 --request-rate 100 --burstiness inf", |_| {});
    assert_eq!((run.header.planned, requests.len()), (Some(10), 10));
}

#[test]
fn several_clients_send_one_schedule_from_one_origin() {
    let flags = "--num-prompts 10 --request-rate 200";
    let (alone, whole) = sent(flags, |_| {});
    let (mock, dir) = (Mock::start(mock::reply), tempfile::tempdir().unwrap());
    let origin = Timestamp::now() + SignedDuration::from_millis(200);
    let client = |client: u32| {
        let (control, path) = (Control::default(), dir.path().join(client.to_string()));
        let job = LoadJob { client, clients: 3, ..job(&mock, flags) };
        brixbench_load::prepare(&job, &control).unwrap().run(Some(origin), &path, &control).unwrap();
        let run = support::read(&path, &control);
        assert_eq!((run.header.origin, run.header.planned), (origin, Some(10)));
        assert!(Timestamp::now() > origin);
        run.measured
    };
    let shares = thread::scope(|scope| [0, 1, 2].map(|n| scope.spawn(move || client(n))).map(|t| t.join().unwrap()));
    assert_eq!(shares.each_ref().map(Vec::len), [4, 3, 3]);
    for record in shares.concat() {
        assert_eq!(record.scheduled_ns, whole.measured[record.id as usize].scheduled_ns);
        assert_eq!(u64::from(record.client), record.id % 3);
    }
    assert_eq!(BTreeSet::from_iter(prompts(&mock.requests())), BTreeSet::from_iter(prompts(&alone)));
}

#[rstest]
#[case::past_its_length("", "far past the 2 output tokens")]
#[case::past_its_time(r#"--request-timeout-sec 0.2 --extra-body {"max_tokens":9}"#, "not finished after 0.2 s")]
fn a_reply_that_never_ends_fails(#[case] flags: &str, #[case] message: &str) {
    let mock = Mock::start(|_, out| {
        out.write_all(CHUNKED.as_bytes())?;
        loop {
            out.write_all(chunk(&TOKEN.repeat(20)).as_bytes())?;
            sleep(Duration::from_millis(1));
        }
    });
    assert_contains(&run(&job(&mock, flags)).measured.remove(0).failure.unwrap().message, message);
}

#[rstest]
#[case("", [0, 0, 0])]
#[case("--connection-per-request", [0, 1, 2])]
#[case("--header Connection=close", [0, 1, 2])]
fn a_connection_is_kept_unless_each_request_is_to_have_its_own(#[case] flags: &str, #[case] expected: [usize; 3]) {
    let (requests, run) = sent(&format!("--num-prompts 3 {flags}"), |_| {});
    assert_eq!(Vec::from_iter(requests.iter().map(|request| request.connection)), expected);
    assert_eq!(Vec::from_iter(run.measured.iter().map(|record| record.connection.unwrap() as usize)), expected);
}
