//! `--class NAME=FLAGS`, the flags of vLLM that are refused, and the defaults that depend on which flags were typed.

use std::ffi::OsString;

use brixbench_model::{
    Amount, Class, LoadClass, LoadOptions, MAX_REQUESTS, Prompts, Property, VLLM_ONLY_FLAGS, properties_of, replaces,
};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches};

const CLASS: &str = "class";

/// The options of a command line, with its classes.
pub struct Typed(pub Box<LoadOptions>);

impl clap::Args for Typed {
    fn augment_args(command: Command) -> Command {
        let help = "A load that runs beside the other classes, with its own flags over the rest, such as \
                    batch='--max-concurrency 32'";
        let class = Arg::new(CLASS).long(CLASS).value_name("NAME=FLAGS").action(ArgAction::Append);
        let command = LoadOptions::augment_args(command).arg(class.help(help).help_heading("Arrivals"));
        // These flags of `vllm bench serve` are known only to be refused by name.
        let hidden = |flag: &&'static str| Arg::new(flag).long(flag).hide(true).num_args(0..).action(ArgAction::Append);
        command.args(VLLM_ONLY_FLAGS.iter().map(hidden))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Typed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut options = options_of(matches)?;
        for text in matches.get_many::<String>(CLASS).into_iter().flatten() {
            options.classes.push(class(text, matches)?);
        }
        if let Some(flag) = VLLM_ONLY_FLAGS.iter().find(|flag| matches.contains_id(flag)) {
            let message = format!("--{flag} is a flag of `vllm bench serve` that brixbench does not support");
            return Err(clap::Error::raw(ErrorKind::UnknownArgument, message));
        }
        Ok(Self(options.into()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn options_of(matches: &ArgMatches) -> Result<LoadOptions, clap::Error> {
    let mut options = LoadOptions::from_arg_matches(matches)?;
    let is_corpus =
        matches!(Class::of(&options), Class { prompts: Prompts::RecordedAgents { .. }, amount: Amount::Count(_), .. });
    // A corpus goes once, unless the user asks for an amount.
    options.no_oversample |= is_corpus && !is_typed(matches, "num_prompts");
    // So does all of a window.
    if options.window.is_some() && !is_typed(matches, "num_prompts") {
        options.num_prompts = MAX_REQUESTS;
    }
    Ok(options)
}

fn is_typed(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

fn class(text: &str, whole: &ArgMatches) -> Result<LoadClass, clap::Error> {
    let (name, flags) = text.split_once('=').unwrap_or((text, ""));
    // What is no name may be flags, which may hold a secret.
    LoadClass::check_name(name).map_err(|invalid| clap::Error::raw(ErrorKind::InvalidValue, invalid))?;
    let refusal = |reason: &str| clap::Error::raw(ErrorKind::InvalidValue, format!("--class {name}: {reason}"));
    let parse = |words: Vec<OsString>| {
        let parsed = LoadOptions::command().no_binary_name(true).disable_help_flag(true).try_get_matches_from(words);
        parsed.map_err(|error| {
            refusal(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        })
    };
    let words = shlex::split(flags).ok_or_else(|| refusal("a quote is not closed"))?;
    let own = typed_flags(&parse(words.into_iter().map(Into::into).collect())?);
    if let Some((flag, _)) = own.iter().find(|(flag, _)| properties_of(flag).contains(&Property::Shared)) {
        return Err(refusal(&format!("all classes share --{flag}; give it outside of --class")));
    }
    let mut all = typed_flags(whole);
    all.retain(|(flag, _)| own.iter().all(|(own, _)| !replaces(own, flag)));
    let words = all.into_iter().chain(own).flat_map(|(_, words)| words);
    Ok(LoadClass { name: name.into(), options: options_of(&parse(words.collect())?)? })
}

/// Each flag's name, and words that set it again.
fn typed_flags(matches: &ArgMatches) -> Vec<(String, Vec<OsString>)> {
    let typed = |arg: &Arg| {
        let (id, flag) = (arg.get_id().as_str(), arg.get_long()?);
        let values = matches.get_raw(id).filter(|_| is_typed(matches, id))?;
        let word = |value: &std::ffi::OsStr| {
            let mut word = OsString::from(format!("--{flag}"));
            if arg.get_action().takes_values() {
                word.extend(["=".as_ref(), value]);
            }
            word
        };
        Some((flag.to_owned(), values.map(word).collect()))
    };
    LoadOptions::command().get_arguments().filter_map(typed).collect()
}
