//! What a bisection checks out at each commit.

use std::fs;

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO};
use crate::processes::demo;
use crate::support::{Expect, assert_contains};

/// Its script takes the server's TTFT from `speed/ttft`, and the program from a folder that git ignores.
fn scripted() -> Demo {
    let demo = demo(json!({"engine": {"command": ["sh", "serve.sh", "{port}", "out/bin/simulator"]}}));
    demo.write("serve.sh", "exec $2 sim --port $1 --itl-ms 1 --ttft-ms $(cat speed/ttft)\n");
    fs::create_dir_all(demo.path().join("out/bin")).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_brixbench"), demo.path().join("out/bin/simulator")).unwrap();
    demo
}

/// Makes three commits, of which the second is slow. `store` puts the speed into the repository.
fn commits(demo: &Demo, store: impl Fn(&str)) -> [String; 3] {
    ["10", "150", "151"].map(|ttft| {
        store(ttft);
        demo.commit(ttft)
    })
}

fn bisect(demo: &Demo, folder: &str, code: i32) -> (String, Value) {
    let words = format!(
        "bisect --scenario {SCENARIO} --case stack --metric median_ttft_ms --threshold 150 --good HEAD~2 --bad HEAD --out search"
    );
    let said = demo.command(&words).current_dir(demo.path().join(folder)).exits(code);
    let state = brixbench_store::files::read_json::<Value>(&demo.path().join(folder).join("search/bisect.json"));
    (said, state.unwrap_or_default()["culprit"].take())
}

#[test]
fn each_commit_runs_its_own_files() {
    let demo = scripted();
    let commits = commits(&demo, |ttft| demo.write("speed/ttft", ttft));
    assert_eq!(bisect(&demo, "", 0).1, commits[1]);
}

#[test]
fn a_submodule_follows_each_commit() {
    let demo = scripted();
    let commits = commits(&demo, |ttft| {
        demo.write("speed/ttft", ttft);
        for words in ["init --quiet", "add ttft", "commit --quiet --message speed"] {
            demo.git(&format!("-C speed {words}"));
        }
    });
    assert_eq!(bisect(&demo, "", 0).1, commits[1]);
}

#[test]
fn a_file_in_git_lfs_has_its_content() {
    let demo = scripted();
    demo.write(".gitattributes", "speed/ttft filter=lfs\n");
    let commits = commits(&demo, |ttft| {
        let hash = format!("{ttft:0>64}");
        demo.write("speed/ttft", &format!("version https://git-lfs.github.com/spec/v1\noid sha256:{hash}\nsize 3\n"));
        demo.git("init --quiet --initial-branch main");
        demo.write(&format!(".git/lfs/objects/00/00/{hash}"), ttft);
    });
    assert_eq!(bisect(&demo, "", 0).1, commits[1]);

    fs::remove_dir_all(demo.path().join(".git/lfs")).unwrap();
    fs::remove_dir_all(demo.path().join("search")).unwrap();
    assert_contains(&bisect(&demo, "", 2).0, "speed/ttft are only pointers of Git LFS; `git lfs fetch --all`");
}

#[rstest]
#[case::deep_enough("--depth=3", 0, "The first bad one is")]
#[case::too_shallow("--depth=2", 2, "git fetch --unshallow")]
#[case::partial("--filter=blob:none", 2, "is a partial clone, and lacks files of these commits")]
fn a_clone_that_lacks_something_says_how_to_get_it(#[case] flag: &str, #[case] code: i32, #[case] said: &str) {
    let demo = scripted();
    demo.commit("older");
    commits(&demo, |ttft| demo.write("speed/ttft", ttft));
    demo.git("config uploadpack.allowFilter true");
    demo.git(&format!("clone --quiet {flag} file://{} copy", demo.path().display()));
    fs::rename(demo.path().join("out"), demo.path().join("copy/out")).unwrap();
    assert_contains(&bisect(&demo, "copy", code).0, said);
}
