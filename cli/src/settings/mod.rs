//! Settings, read the same way on both sides. Each is declared once, as a clap argument: its id is its key in
//! a file and, in capitals after a prefix, its variable. A flag overrides a variable, which overrides a file.

mod file;

use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};

use crate::text::{printable, slip_for};
pub use file::File;

/// Says where the fault is. It quotes no line of a file, which may hold an invite.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct Error(String);

#[derive(Default)]
pub struct Sources<'a> {
    pub flags: Option<&'a ArgMatches>,
    /// Such as `TELECL`. Without it, no variable is read.
    pub prefix: Option<&'a str>,
    /// An earlier one overrides a later one.
    pub files: Vec<File>,
}

/// A setting's values, as text, and where they stand.
struct Given {
    origin: String,
    values: Vec<OsString>,
}

impl Sources<'_> {
    pub fn resolve<T: Args + FromArgMatches>(&self) -> Result<T, Error> {
        let mut command = command::<T>();
        let arguments: Vec<_> = command.get_arguments().cloned().collect();
        self.files.iter().try_for_each(|file| file.check_keys(&arguments))?;
        let mut all = Vec::new();
        for argument in &arguments {
            let Some(Given { origin, values }) = self.find(argument)? else { continue };
            let words = words(argument, values).map_err(|problem| Error(format!("{origin} {problem}")))?;
            // On its own first, so that a fault is named by where it stands.
            command
                .try_get_matches_from_mut(&words)
                .map_err(|error| Error(format!("{origin}: {}", cause(&error))))?;
            all.extend(words);
        }
        let parsed = command.try_get_matches_from(all).and_then(|matches| T::from_arg_matches(&matches));
        parsed.map_err(|error| Error(cause(&error)))
    }

    fn find(&self, argument: &Arg) -> Result<Option<Given>, Error> {
        if let Some(values) = self.flags.and_then(|flags| flag_values(flags, argument)) {
            let origin = format!("--{}", argument.get_long().unwrap_or_default());
            return Ok(Some(Given { origin, values: tidy(argument, values, false) }));
        }
        if let Some(name) = self.prefix.map(|prefix| variable(prefix, argument))
            && let Some(value) = std::env::var_os(&name)
        {
            let values = tidy(argument, vec![value], is_list(argument));
            // An empty variable is as good as none, except that it empties a list.
            if !values.is_empty() || (is_list(argument) && !may_be_bare(argument)) {
                return Ok(Some(Given { origin: name, values }));
            }
        }
        for file in &self.files {
            if let Some((origin, values)) = file.values(argument.get_id().as_str())? {
                let is_path = matches!(argument.get_value_hint(), ValueHint::AnyPath);
                let locate = |value: OsString| if is_path { file.locate(&value).into() } else { value };
                let values = tidy(argument, values, false).into_iter().map(locate).collect();
                return Ok(Some(Given { origin, values }));
            }
        }
        Ok(None)
    }
}

fn command<T: Args>() -> Command {
    T::augment_args(Command::new("").no_binary_name(true))
}

fn variable(prefix: &str, argument: &Arg) -> String {
    format!("{prefix}_{}", argument.get_id().as_str().replace('.', "_").to_uppercase())
}

fn is_list(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Append)
}

/// Whether it is a list for which being empty differs from not being set.
fn may_be_bare(argument: &Arg) -> bool {
    is_list(argument) && argument.get_num_args().is_some_and(|count| count.min_values() == 0)
}

fn flag_values(flags: &ArgMatches, argument: &Arg) -> Option<Vec<OsString>> {
    let key = argument.get_id().as_str();
    let is_given =
        flags.ids().any(|id| id == key) && flags.value_source(key) == Some(ValueSource::CommandLine);
    is_given.then(|| flags.get_raw(key).into_iter().flatten().map(OsStr::to_owned).collect())
}

/// Takes off what pasting leaves around a value.
pub fn unwrapped(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || "\"'`“”‘’\u{feff}\u{200b}".contains(c));
    text.strip_prefix('<').and_then(|inner| inner.strip_suffix('>')).unwrap_or(text)
}

fn tidy(argument: &Arg, values: Vec<OsString>, splits: bool) -> Vec<OsString> {
    let splits = splits || argument.get_value_delimiter().is_some();
    let parts = |value: OsString| match value.to_str() {
        Some(text) => {
            text.split(|c| splits && ",\n".contains(c)).map(|part| unwrapped(part).into()).collect()
        }
        None => vec![value],
    };
    values.into_iter().flat_map(parts).filter(|value: &OsString| !value.is_empty()).collect()
}

/// The same values as they would stand on a command line.
fn words(argument: &Arg, values: Vec<OsString>) -> Result<Vec<OsString>, &'static str> {
    let flag = OsString::from(format!("--{}", argument.get_long().unwrap_or_default()));
    match &values[..] {
        [_, _, ..] if !is_list(argument) => Err("takes one value, not a list"),
        [] => Ok(Vec::from_iter(may_be_bare(argument).then_some(flag))),
        [value] if matches!(argument.get_action(), ArgAction::SetTrue) => {
            match value.to_ascii_lowercase().to_str() {
                Some("1" | "true" | "yes" | "on") => Ok(vec![flag]),
                Some("0" | "false" | "no" | "off") => Ok(Vec::new()),
                _ => Err("must be 1 or 0 (true or false)"),
            }
        }
        _ => Ok(values.into_iter().map(|value| [flag.clone(), value].join(OsStr::new("="))).collect()),
    }
}

fn cause(error: &clap::Error) -> String {
    let choices = || Some(format!("expected one of {}", error.get(clap::error::ContextKind::ValidValue)?));
    error.source().map(ToString::to_string).or_else(choices).unwrap_or_else(|| error.kind().to_string())
}

/// The variables that stand for the flags that were given, for a program that is to inherit them.
pub fn as_variables<T: Args>(prefix: &str, flags: &ArgMatches) -> Vec<(String, OsString)> {
    let pair = |argument: &Arg| {
        let mut values = flag_values(flags, argument)?;
        if matches!(argument.get_value_hint(), ValueHint::AnyPath) {
            values =
                values.into_iter().map(|path| std::path::absolute(&path).map_or(path, Into::into)).collect();
        }
        Some((variable(prefix, argument), values.join(OsStr::new(","))))
    };
    command::<T>().get_arguments().filter_map(pair).collect()
}

/// A sentence for each variable that is no setting, but is a slip of the finger away from one.
pub fn misspelt_variables<T: Args>(prefix: &str) -> Vec<String> {
    let known: Vec<_> = command::<T>().get_arguments().map(|argument| variable(prefix, argument)).collect();
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let slip = |name: String| {
        let meant = slip_for(&name, known.iter().map(String::as_str))?;
        Some(format!("{} is not a setting: did you mean {meant}?", printable(&name)))
    };
    names.filter(|name| name.starts_with(&format!("{prefix}_"))).filter_map(slip).collect()
}

/// Adds its variable and key to the help of each of `T`'s settings in a command's subcommands.
pub fn explain<T: Args>(prefix: &str, program: Command) -> Command {
    let settings = command::<T>();
    let explained = |argument: Arg| {
        let (key, name) = (argument.get_id().clone(), variable(prefix, &argument));
        if !settings.get_arguments().any(|setting| *setting.get_id() == key) {
            return argument;
        }
        let in_file = if key == file::OWN_KEY { String::new() } else { format!(" [key: {key}]") };
        let help = format!("{} [env: {name}]{in_file}", argument.get_help().cloned().unwrap_or_default());
        argument.help(help)
    };
    program.mut_subcommands(|command| command.mut_args(explained))
}

/// A length of time, such as `15s` or `2min`.
pub fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text.trim()).ok().filter(|time| time.as_secs() < 1 << 40);
    time.ok_or_else(|| format!("`{text}` is not a time such as 15s, 2min or 30days"))
}
