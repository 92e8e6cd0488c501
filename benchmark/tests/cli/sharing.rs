//! Runs that meet: at the same time, or one after the other in one folder.

use rustix::process::Signal;

use crate::fixture::{Demo, stored_run};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

#[test]
fn a_second_run_waits_for_the_first_and_a_live_one_is_not_resumed() {
    let demo = Demo::endless();
    let mut first = Running::start(&mut demo.run("second"));
    first.until_recorded(&demo, "second/records.arrow");
    assert_contains(&demo.run("--resume").arg(demo.run_dir()).exits(2), "is still running");

    let mut second = Running::start(&mut demo.run("first"));
    second.until(|said| said.contains("Waiting for another run"));
    assert_eq!(demo.server_count(), 1);
    first.signal(Signal::INT);
    first.exits(Some(130));
    second.exits(Some(0));
}

#[test]
fn a_run_resumes_after_its_checkout_has_moved() {
    let (demo, elsewhere) = (Demo::new(""), tempfile::tempdir().unwrap());
    demo.run("first").exits(0);
    std::process::Command::new("cp").arg("-R").arg(demo.path().join(".")).arg(elsewhere.path()).exits(0);
    let run = elsewhere.path().join("testdata/logs").join(demo.run_dir().file_name().unwrap());
    drop(demo);
    let said = crate::support::brixbench(elsewhere.path()).args(["run", "--resume"]).arg(run).exits(0);
    assert_contains(&said, "first has finished before");
}

#[test]
fn a_run_of_the_first_release_resumes_unless_its_files_have_changed() {
    let project = stored_run("format-1");
    let resume = || project.command("run --resume run --scenario scenario.yaml");
    assert_contains(&resume().exits(0), "old-r40 has finished before");
    project.edit("load.yaml", "vllmArgs:", "vllmArgs:\n  temperature: 0.3");
    assert_contains(&resume().exits(2), "has changed");
}
