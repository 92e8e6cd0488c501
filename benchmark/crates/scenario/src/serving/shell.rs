//! Shell syntax in a command that is run without a shell.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ksh", "zsh", "fish"];

static SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    let operator = r"^(?:\|\|?|&&?|;|<|[12&]?>>?(?:&[12])?)$";
    let redirection = r"^[12&]?>>?";
    let expansion = r"\$\w+|\$\{\w+[^}]*\}|\$\(|^`|(?:^|=)~/";
    Regex::new(&[operator, redirection, expansion].join("|")).expect("a valid pattern")
});
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\w+=").expect("a valid pattern"));

/// The first piece that only a shell would act on. Never a variable's name, which may be half of a secret.
pub fn syntax_in(words: &[String]) -> Option<&str> {
    let (program, arguments) = words.split_first()?;
    let is_shell = |word: &String| Path::new(word).file_name().is_some_and(|name| SHELLS.iter().any(|s| name == *s));
    let is_script_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    let script = words.iter().position(is_shell).and_then(|shell| {
        let flag = words[shell..].iter().position(is_script_flag)?;
        words.get(shell + flag + 1)
    });
    // A program's `~/` is expanded where it is looked for.
    let in_program = ASSIGNMENT.find(program).or_else(|| SYNTAX.find(program).filter(|found| found.as_str() != "~/"));
    let mut plain = arguments.iter().filter(|word| Some(*word) != script && !word.starts_with('{'));
    in_program.or_else(|| plain.find_map(|word| SYNTAX.find(word))).map(|found| match found.as_str() {
        "$(" => "$(",
        variable if variable.starts_with('$') => "$NAME",
        other => other.trim_start_matches('='),
    })
}
