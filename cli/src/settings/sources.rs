//! Finding each setting among the flags, the variables and the files.
//!
//! Whatever its source, a value is turned into a flag, so that clap's one parser checks it.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::{OsStr, OsString};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};

use super::arguments::{command, flag_values, is_list, may_be_bare, variable};
use super::error::Error;
use super::file::File;
use super::values::unwrapped;

/// The places in which settings are looked for.
#[derive(Default)]
pub struct Sources<'a> {
    pub flags: Option<&'a ArgMatches>,
    /// The prefix of the variables, such as `TELECL`. Without it, no variable is read.
    pub prefix: Option<&'a str>,
    /// An earlier file overrides a later one.
    pub files: Vec<File>,
}

/// A setting's values, as text, and the flag, variable or key that gave them.
struct Given {
    origin: String,
    values: Vec<OsString>,
}

impl Sources<'_> {
    /// Reads each of `T`'s settings from the first source that has it.
    pub fn resolve<T: Args + FromArgMatches>(&self) -> Result<T, Error> {
        let command = command::<T>();
        let arguments: Vec<_> = command.get_arguments().cloned().collect();
        self.files.iter().try_for_each(|file| file.check_keys(&arguments))?;
        self.parse(command)
    }

    /// As `resolve`, but the files may have other keys too.
    pub fn resolve_some<T: Args + FromArgMatches>(&self) -> Result<T, Error> {
        self.parse(command::<T>())
    }

    fn parse<T: FromArgMatches>(&self, mut command: Command) -> Result<T, Error> {
        let arguments: Vec<_> = command.get_arguments().cloned().collect();
        let mut all = Vec::new();
        for argument in &arguments {
            let Some(Given { origin, values }) = self.find(argument)? else { continue };
            let words = words(argument, values).map_err(|problem| Error(format!("{origin} {problem}")))?;
            // Each setting is first parsed on its own, so that an error can name its source.
            command
                .try_get_matches_from_mut(&words)
                .map_err(|error| Error(format!("{origin}: {}", cause(&error))))?;
            all.extend(words);
        }
        let parsed = command.try_get_matches_from(all).and_then(|matches| T::from_arg_matches(&matches));
        parsed.map_err(|error| Error(cause(&error)))
    }

    /// The text of each of `T`'s settings that any source has, by its key.
    pub fn texts<T: Args>(&self) -> Result<BTreeMap<String, Vec<OsString>>, Error> {
        let mut texts = BTreeMap::new();
        for argument in command::<T>().get_arguments() {
            texts.extend(self.find(argument)?.map(|given| (argument.get_id().to_string(), given.values)));
        }
        Ok(texts)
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
            // An empty variable counts as unset, except that it empties a list.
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

/// Unwraps each value and drops the empty ones. With `splits`, or if the argument has a delimiter, values are first
/// split at commas and line breaks. An argument whose hint is `Other` is free text.
fn tidy(argument: &Arg, values: Vec<OsString>, splits: bool) -> Vec<OsString> {
    let splits = splits || argument.get_value_delimiter().is_some();
    let parts = |value: OsString| match value.to_str() {
        Some(text) if argument.get_value_hint() == ValueHint::Other => vec![unquoted(text).into()],
        Some(text) => {
            text.split(|c| splits && ",\n".contains(c)).map(|part| unwrapped(part).into()).collect()
        }
        None => vec![value],
    };
    values.into_iter().flat_map(parts).filter(|value: &OsString| !value.is_empty()).collect()
}

/// Free text may begin or end with a quote of its own, so only a pair around all of it is dropped.
fn unquoted(text: &str) -> &str {
    let inside =
        |quote| text.trim().strip_prefix(quote)?.strip_suffix(quote).filter(|it| !it.contains(quote));
    ['"', '\''].into_iter().find_map(inside).unwrap_or(text.trim())
}

/// The flags that would give these values on a command line.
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
