use rstest::rstest;

use crate::support::{Expect, assert_contains, brixbench, workspace};

#[rstest]
fn completions_name_the_commands(#[values("bash", "zsh", "fish")] shell: &str) {
    assert_contains(&brixbench(&workspace()).args(["completions", shell]).exits(0), "completions");
}
