//! What a setting's declaration as a clap argument says about it.

use std::ffi::{OsStr, OsString};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};

/// A command whose arguments are `T`'s settings.
pub fn command<T: Args>() -> Command {
    T::augment_args(Command::new("").no_binary_name(true))
}

/// The name of a setting's environment variable.
pub fn variable(prefix: &str, argument: &Arg) -> String {
    format!("{prefix}_{}", argument.get_id().as_str().replace('.', "_").to_uppercase())
}

pub fn is_list(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Append)
}

/// Whether the setting is a list whose flag may have no value. For such a list, being empty differs from not being set.
pub fn may_be_bare(argument: &Arg) -> bool {
    is_list(argument) && argument.get_num_args().is_some_and(|count| count.min_values() == 0)
}

/// The values of a setting's flag, or `None` if the flag is not on the command line.
pub fn flag_values(flags: &ArgMatches, argument: &Arg) -> Option<Vec<OsString>> {
    let key = argument.get_id().as_str();
    let is_given =
        flags.ids().any(|id| id == key) && flags.value_source(key) == Some(ValueSource::CommandLine);
    is_given.then(|| flags.get_raw(key).into_iter().flatten().map(OsStr::to_owned).collect())
}
