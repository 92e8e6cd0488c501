//! A load as flags, which is the one form in which it is written and changed.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use brixbench_model::{InvalidOption, LoadClass, LoadOptions};
use clap::{Command, CommandFactory, FromArgMatches};

pub(super) static PARSER: LazyLock<Command> = LazyLock::new(|| {
    let mut parser = LoadOptions::command().no_binary_name(true).disable_help_flag(true);
    parser.build();
    parser
});

/// `--name value...`
#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub name: String,
    pub values: Vec<String>,
    /// The native client takes it.
    pub(super) native: bool,
}

impl Flag {
    pub fn new(name: &str, value: impl ToString) -> Self {
        Self { name: name.into(), values: vec![value.to_string()], native: true }
    }

    pub(super) fn switch(name: &str) -> Self {
        Self { name: name.into(), values: Vec::new(), native: true }
    }

    pub fn words(&self) -> Vec<String> {
        match &self.values[..] {
            [value] if value.starts_with('-') => vec![format!("--{}={value}", self.name)],
            values => std::iter::once(format!("--{}", self.name)).chain(values.iter().cloned()).collect(),
        }
    }
}

/// It reads as the [`LoadOptions`] that its flags parse to. Those cannot be changed, so the two clients always agree.
#[derive(Clone, Debug, derive_more::Deref)]
pub struct LoadFlags {
    written: Vec<Flag>,
    refined: Vec<Flag>,
    classes: Vec<(String, Self)>,
    #[deref]
    parsed: LoadOptions,
}

impl LoadFlags {
    pub(super) fn new(written: Vec<Flag>) -> Result<Self> {
        Ok(Self { parsed: parse(written.iter())?, written, refined: Vec::new(), classes: Vec::new() })
    }

    pub(super) fn add_class(&mut self, name: &str, flags: Self) -> Result<()> {
        self.classes.push((name.into(), flags));
        self.parse_again()
    }

    /// A class that has its own number keeps it.
    pub(super) fn refine_warmups(&mut self, count: u32) -> Result<()> {
        const FLAG: &str = "num-warmups";
        let inherited = self.written_value(FLAG).cloned();
        for (_, class) in self.classes.iter_mut().filter(|(_, class)| class.written_value(FLAG) == inherited.as_ref()) {
            class.refine(FLAG, count)?;
        }
        self.refine(FLAG, count)
    }

    /// With the defaults filled in, as `vllm bench serve` gets them.
    pub fn written(&self) -> &[Flag] {
        &self.written
    }

    pub fn written_value(&self, name: &str) -> Option<&String> {
        self.written.iter().find(|flag| flag.name == name)?.values.first()
    }

    /// Whether the backend is one that the native client has too. If not, the parsed one is only the default.
    pub fn has_known_api(&self) -> bool {
        self.is_native("backend") && self.is_native("endpoint-type")
    }

    fn is_native(&self, name: &str) -> bool {
        self.written.iter().all(|flag| flag.native || flag.name != name)
    }

    /// Checks all that we can judge, whichever client sends it. What only vLLM knows is left to vLLM.
    pub fn check_shared(&self) -> Result<(), InvalidOption> {
        if !self.classes.is_empty() {
            return self.validate();
        }
        self.check_any_load()?;
        if self.has_known_api() {
            self.check_api()?;
        }
        if self.is_native("dataset-name") {
            self.check_dataset()?;
        }
        Ok(())
    }

    /// Changes a flag for both clients.
    pub fn set(&mut self, name: &str, value: impl ToString) -> Result<()> {
        self.written.retain(|flag| flag.name != name);
        self.refined.retain(|flag| flag.name != name);
        self.written.push(Flag::new(name, value));
        self.parse_again()
    }

    /// Changes what brixbench itself acts on and vLLM's client is not told, such as where a file lies on this machine.
    pub(crate) fn refine(&mut self, name: &str, value: impl ToString) -> Result<()> {
        self.refined.retain(|flag| flag.name != name);
        self.refined.push(Flag::new(name, value));
        self.parse_again()
    }

    fn parse_again(&mut self) -> Result<()> {
        let unrefined = self.written.iter().filter(|flag| self.refined.iter().all(|other| other.name != flag.name));
        self.parsed = parse(unrefined.chain(&self.refined))?;
        let class = |(name, flags): &(String, Self)| LoadClass { name: name.clone(), options: flags.parsed.clone() };
        self.parsed.classes = self.classes.iter().map(class).collect();
        Ok(())
    }
}

fn parse<'a>(flags: impl Iterator<Item = &'a Flag>) -> Result<LoadOptions> {
    let words = flags.filter(|flag| flag.native).flat_map(Flag::words);
    let parsed = PARSER.clone().try_get_matches_from(words).and_then(|matches| LoadOptions::from_arg_matches(&matches));
    parsed.map_err(|error| {
        let text = error.to_string();
        let lines = text.trim_start_matches("error: ").lines().map(str::trim).filter(|line| !line.is_empty());
        let message = lines.take_while(|line| !line.starts_with("Usage") && !line.starts_with("For more"));
        anyhow!(message.collect::<Vec<_>>().join(" "))
    })
}
