//! A user's own folders.

use std::path::PathBuf;

/// TeleCL's folder by the XDG convention: `$variable/telecl`, or else `~/fallback/telecl`.
pub fn user_folder(variable: &str, fallback: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(fallback)))
        .map(|base| base.join("telecl"))
}
