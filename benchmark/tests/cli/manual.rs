//! The manual's links, and the order of `--help`.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{Expect, brixbench, workspace};

fn pages() -> Vec<PathBuf> {
    let files = ["docs", "docs/guides", "docs/reference", "docs/evidence"]
        .into_iter()
        .flat_map(|folder| workspace().join(folder).read_dir().unwrap());
    files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    fs::read_to_string(page).unwrap().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_has_one_to_each_page() {
    let (link, readme) = (Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap(), workspace().join("README.md"));
    let (mut broken, mut unlisted) = (Vec::new(), pages());
    for page in pages().iter().chain([&readme]) {
        for found in link.captures_iter(&fs::read_to_string(page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            if !target.exists() || found.get(2).is_some_and(|name| !anchors(&target).contains(&name.as_str().into())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            unlisted.retain(|other| *page != readme || *other != target);
        }
    }
    assert!(broken.is_empty() && unlisted.is_empty(), "{broken:#?} {unlisted:#?}");
}

#[test]
fn the_help_of_run_begins_with_our_own_flags() {
    let help = brixbench(&workspace()).args(["run", "--help"]).exits(0);
    let line_of = |flag: &str| help.lines().position(|line| line.trim_start().starts_with(flag)).unwrap();
    assert!(line_of("--scenario") < 15 && line_of("--set") < line_of("--list"), "{help}");
}
