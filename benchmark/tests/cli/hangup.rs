//! A closed terminal.

use std::os::unix::process::CommandExt;

use rstest::rstest;
use rustix::process::Signal;

use crate::fixture::Demo;
use crate::support::project::Running;

const RECORDS: &str = "second/records.arrow";

#[rstest]
#[case::in_a_terminal(libc::SIG_DFL, "interrupted by SIGHUP")]
#[case::under_nohup(libc::SIG_IGN, "interrupted by SIGTERM")]
fn a_hangup_tears_down_unless_it_is_ignored(#[case] inherited: libc::sighandler_t, #[case] cause: &str) {
    let demo = Demo::endless();
    let mut command = demo.run("second");
    // SAFETY: `signal` may be called between fork and exec.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGHUP, inherited);
            Ok(())
        })
    };
    let mut run = Running::start(&mut command);
    run.until_recorded(&demo, RECORDS);
    run.signal(Signal::HUP);
    if inherited == libc::SIG_IGN {
        let so_far = demo.good_records(RECORDS).len();
        run.until(|_| demo.good_records(RECORDS).len() > so_far);
        run.signal(Signal::TERM);
    }
    run.exits(Some(130));
    assert_eq!(demo.result("second")["error"], cause);
    assert_eq!(demo.server_count(), 0);
}
