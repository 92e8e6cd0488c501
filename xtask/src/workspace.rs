//! The checkout's paths, and running cargo and other programs from it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The root of the checkout.
pub fn root() -> PathBuf {
    let root = env::var_os("BRIXBENCH_WORKSPACE_ROOT").map(PathBuf::from);
    let root = root.unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    root.canonicalize().unwrap_or(root)
}

/// Cargo, in the root of the checkout.
pub fn cargo() -> Command {
    build_tool(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Cargo or a program that runs it, in the root of the checkout.
pub fn build_tool(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    // `cargo run` describes xtask's own package in these. Build scripts that watch them (ring's) would run again,
    // and again at the next plain `cargo test`.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

/// Cargo's messages about what a build made, or found up to date.
pub struct Artifacts(Vec<Value>);

impl Artifacts {
    /// The program of the binary or test target `name`.
    pub fn executable(&self, name: &str) -> Result<PathBuf> {
        let program = self.of(name).find_map(|message| message["executable"].as_str());
        program.map(PathBuf::from).with_context(|| format!("cargo built no executable named {name}"))
    }

    /// The rlib of the library target `name`.
    pub fn library(&self, name: &str) -> Result<PathBuf> {
        let mut files = self.of(name).filter_map(|message| message["filenames"].as_array()).flatten();
        let rlib = files.find_map(|file| file.as_str().filter(|file| file.ends_with(".rlib")));
        rlib.map(PathBuf::from).with_context(|| format!("cargo built no library named {name}"))
    }

    fn of(&self, name: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |message| message["target"]["name"] == name)
    }
}

/// Runs `cargo BUILD_ARGS [-- RUSTC_ARGS]`.
pub fn build(build_args: &[&str], rustc_args: &[&str]) -> Result<Artifacts> {
    let mut command = cargo();
    command.args(build_args).arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    if !rustc_args.is_empty() {
        command.arg("--").args(rustc_args);
    }
    Ok(Artifacts(command.read()?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()))
}

/// Ways to run a command whose errors name it.
pub trait Run {
    /// Runs it quietly and returns its standard output; a failure carries its standard error.
    fn read(&mut self) -> Result<String>;
    /// Runs it on this terminal and returns its exit code as ours.
    fn exit_code(&mut self) -> Result<ExitCode>;
}

impl Run for Command {
    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot start {}", self.get_program().display()))?;
        let words: Vec<_> =
            [self.get_program()].into_iter().chain(self.get_args()).map(|w| w.to_string_lossy()).collect();
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed ({})\n{}", words.join(" "), output.status, stderr.trim_end());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn exit_code(&mut self) -> Result<ExitCode> {
        let status = self.status().with_context(|| format!("cannot start {}", self.get_program().display()))?;
        Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

/// `text` as one word of a POSIX shell.
pub fn shell_word(text: impl AsRef<std::ffi::OsStr>) -> String {
    format!("'{}'", text.as_ref().to_string_lossy().replace('\'', r"'\''"))
}
