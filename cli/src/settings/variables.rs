//! Settings' environment variables: passing them on, finding misspelt ones, and showing them in `--help`.

use std::ffi::{OsStr, OsString};

use clap::{Arg, ArgMatches, Args, Command, ValueHint};

use super::arguments::{command, flag_values, variable};
use super::file::OWN_KEY;
use crate::sys::variable_name;
use crate::text::{printable, slip_for};

/// The flags that were given, as variables for a program that is to inherit those settings.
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

/// A warning for each variable that is not a setting, but looks like a misspelling of one.
pub fn misspelt_variables<T: Args>(prefix: &str) -> Vec<String> {
    let known: Vec<_> = command::<T>().get_arguments().map(|argument| variable(prefix, argument)).collect();
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).map(variable_name);
    let slip = |name: String| {
        let meant = slip_for(&name, known.iter().map(String::as_str))?;
        Some(format!("{} is not a setting: did you mean {meant}?", printable(&name)))
    };
    names.filter(|name| name.starts_with(&format!("{prefix}_"))).filter_map(slip).collect()
}

/// Wherever a subcommand has one of `T`'s settings, adds the setting's variable and key to its help.
pub fn explain<T: Args>(prefix: &str, program: Command) -> Command {
    let settings = command::<T>();
    let explained = |argument: Arg| {
        let (key, name) = (argument.get_id().clone(), variable(prefix, &argument));
        if !settings.get_arguments().any(|setting| *setting.get_id() == key) {
            return argument;
        }
        let in_file = if key == OWN_KEY { String::new() } else { format!(" [key: {key}]") };
        let help = format!("{} [env: {name}]{in_file}", argument.get_help().cloned().unwrap_or_default());
        argument.help(help)
    };
    program.mut_subcommands(|command| command.mut_args(explained))
}
