//! brixbench outside its checkout. The git installs take the last commit, not the working tree.

mod full {
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use crate::sandbox::{BARE_IMAGE, CLIENT_IMAGE, SCENARIO, Sandbox, WORKLOAD, part};
    use crate::support::project::Project;
    use crate::support::{Expect, assert_contains, isolated, workspace};

    /// With a cargo target folder of the checkout's, so that a second run finds the dependencies built. It must not
    /// be one that the checkout's own sources were built in, since cargo would take those builds for the clone's.
    fn cargo(dir: &Path, target: &str) -> Command {
        let mut command = isolated(Command::new(env!("CARGO")), dir);
        for (name, _) in
            std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
        command.env("CARGO_TARGET_DIR", workspace().join("target").join(target));
        command
    }

    /// Its URL and revision.
    fn repository() -> (String, String) {
        let head = Command::new("git").args(["rev-parse", "HEAD"]).current_dir(workspace()).exits(0);
        (format!("file://{}", workspace().display()), head.trim().into())
    }

    /// The archive already proves a release build, and a second one would take longer than any other test.
    fn from_git(into: &Path) -> PathBuf {
        let (url, revision) = repository();
        cargo(into, "installed")
            .args(["install", "--debug", "--locked", "--git", &url, "--rev", &revision, "brixbench", "--root", "."])
            .exits(0);
        into.join("bin/brixbench")
    }

    fn from_archive(into: &Path) -> PathBuf {
        let said = Command::new(part("XTASK")).arg("dist").exits(0);
        let archive = said.split_whitespace().find(|word| word.ends_with(".tar.gz")).unwrap();
        Command::new("tar")
            .args(["--strip-components=1", "-xf"])
            .arg(workspace().join(archive))
            .current_dir(into)
            .exits(0);
        into.join("brixbench")
    }

    #[rstest::rstest]
    #[case::archive(from_archive)]
    #[case::cargo_install(from_git)]
    #[ignore = "makes a release build, and needs the one-node cluster; run by cargo xtask e2e --full"]
    fn an_installed_binary_works_by_itself(#[case] install: fn(&Path) -> PathBuf) {
        let (home, project) = (tempfile::tempdir().unwrap(), Project::with(&[]));
        let binary = install(home.path());
        let brixbench = |dir: &Path| isolated(Command::new(&binary), dir);
        brixbench(project.path()).arg("init").exits(0);
        brixbench(project.path()).arg("run").exits(0);
        assert_contains(&brixbench(project.path()).arg("plot").exits(0), "report.html");
        let (off, on) = (project.run_dir().join("caching-off"), project.run_dir().join("caching-on"));
        let mut slower = brixbench(project.path());
        assert_contains(
            &slower.args(["compare", "--noise", "1", "--baseline"]).arg(on).arg("--candidate").arg(off).exits(1),
            "median_ttft_ms",
        );

        crate::nvml::check_that_it_reads_the_gpu(&binary);

        // It has to find a client for the pod: itself where it is static, or else one that it builds.
        let sandbox = Sandbox::in_foreign_namespace();
        sandbox.edit(WORKLOAD, CLIENT_IMAGE, BARE_IMAGE);
        std::fs::create_dir(sandbox.path().join(".tmp")).unwrap();
        let built = workspace().join("target/installed");
        std::fs::create_dir_all(&built).unwrap();
        std::os::unix::fs::symlink(built, sandbox.path().join(".tmp/client")).unwrap();
        brixbench(sandbox.path()).args(["run", "--scenario", SCENARIO]).env("KUBECONFIG", part("KUBECONFIG")).exits(0);
    }

    #[test]
    #[ignore = "builds a crate of its own; run by cargo xtask e2e --full"]
    fn another_crate_runs_its_scenarios_under_cargo_test() {
        let (url, revision) = repository();
        let manifest = format!(
            "[package]\nname = 'theirs'\nedition = '2024'\n\n[profile.dev]\ndebug = false\n\n\
             [dev-dependencies]\nbrixbench = {{ git = '{url}', rev = '{revision}' }}\n\n\
             [[test]]\nname = 'scenarios'\nharness = false\n"
        );
        let test = "fn main() -> std::process::ExitCode {\n    brixbench::test_main()\n}\n";
        let project = Project::with(&[("Cargo.toml", &manifest), ("tests/scenarios.rs", test)]);
        project.command("init").exits(0);
        assert_contains(&cargo(project.path(), "dependent").arg("test").exits(0), "3 passed");

        project.edit("testdata/scenarios/starter.yaml", "baseline: caching-off", "baseline: caching-on");
        project.edit("testdata/scenarios/starter.yaml", "[caching-on]", "[caching-off]");
        assert_contains(&cargo(project.path(), "dependent").arg("test").exits(1), "regression: median_ttft_ms");
    }
}
