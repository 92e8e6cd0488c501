//! brixbench outside its checkout. The git installs take the last commit, not the working tree.

mod full {
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use crate::detached::{Volume, name_in};
    use crate::sandbox::{BARE_IMAGE, CLIENT_IMAGE, SCENARIO, Sandbox, WORKLOAD, part};
    use crate::support::project::Project;
    use crate::support::{Expect, assert_contains, isolated, workspace};

    const NO_COMPILER: &str = "/bin/false";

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

    /// Gives the file of `cargo xtask dist` that has this ending.
    fn release_file(ending: &str) -> PathBuf {
        let said = Command::new(part("XTASK")).arg("dist").exits(0);
        said.split_whitespace().find(|word| word.ends_with(ending)).unwrap().into()
    }

    fn from_archive(into: &Path) -> PathBuf {
        Command::new("tar")
            .args(["--strip-components=1", "-xf"])
            .arg(release_file(".tar.gz"))
            .current_dir(into)
            .exits(0);
        into.join("brixbench")
    }

    fn from_wheel(into: &Path) -> PathBuf {
        Command::new("python3").args(["-m", "venv"]).arg(into).exits(0);
        Command::new(into.join("bin/pip")).args(["install", "--no-index"]).arg(release_file(".whl")).exits(0);
        into.join("bin/brixbench")
    }

    #[test]
    #[ignore = "makes a release build, and needs the one-node cluster; run by cargo xtask e2e --full"]
    fn uvx_runs_the_wheel_which_is_its_own_detached_harness() {
        let (_volume, sandbox, wheel) = (Volume::new(), Sandbox::in_own_namespace().lasting(1), release_file(".whl"));
        let uvx = |words: &[&str]| {
            let mut command = isolated(Command::new(part("UVX")), sandbox.path());
            command.args(["--offline", "--no-cache", "--from"]).arg(&wheel).arg("brixbench").args(words);
            command.env("KUBECONFIG", part("KUBECONFIG")).env("CARGO", NO_COMPILER).exits(0)
        };
        let said = uvx(&["run", "--detach", "--scenario", SCENARIO]);
        uvx(&["attach", name_in(&said)]);
        uvx(&["fetch", name_in(&said)]);
        assert_eq!(sandbox.result("sandbox")["metrics"]["completed"], 30);
    }

    #[test]
    #[ignore = "makes a release build, and needs buildah; run by cargo xtask e2e --full"]
    fn the_image_is_an_oci_archive_whose_program_runs() {
        let (storage, image) = (tempfile::tempdir().unwrap(), release_file(".oci.tar"));
        let buildah = |words: &[&str]| {
            let mut command = Command::new("buildah");
            command
                .arg("--storage-driver=vfs")
                .arg("--root")
                .arg(storage.path())
                .arg("--runroot")
                .arg(storage.path().join("run"));
            command.args(words).exits(0)
        };
        buildah(&["from", "--name=ours", &format!("oci-archive:{}", image.display())]);
        let root = buildah(&["mount", "ours"]);
        assert_contains(
            &Command::new("chroot").args([root.trim(), "/usr/local/bin/brixbench", "--help"]).exits(0),
            "attach",
        );
    }

    #[rstest::rstest]
    #[case::archive(from_archive, NO_COMPILER)]
    #[case::wheel(from_wheel, NO_COMPILER)]
    #[case::cargo_install(from_git, env!("CARGO"))]
    #[ignore = "makes a release build, and needs the one-node cluster; run by cargo xtask e2e --full"]
    fn an_installed_binary_works_by_itself(#[case] install: fn(&Path) -> PathBuf, #[case] cargo: &str) {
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
        brixbench(sandbox.path())
            .args(["run", "--scenario", SCENARIO])
            .env("CARGO", cargo)
            .env("KUBECONFIG", part("KUBECONFIG"))
            .exits(0);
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
