//! Where Windows keeps things.

use std::path::PathBuf;

/// The name by which programs load the OpenCL loader.
pub const LOADER: &str = "OpenCL.dll";

/// What to tell a user whose system has no loader.
pub const NO_LOADER: &str = "OpenCL.dll cannot be loaded: keep the zip's folder `loader` beside telecl.dll";

/// How `--help` names the configuration files, the cache and the null device.
pub const CONFIG_FILES: &str = r"%APPDATA%\telecl\config.toml, and then %ProgramData%\telecl\config.toml";
pub const CACHE_FOLDER: &str = r"%LOCALAPPDATA%\telecl\cache";
pub const NULL_DEVICE: &str = "NUL";

/// The usual spelling of a variable's name. Letter case does not count.
pub fn variable_name(name: String) -> String {
    name.to_uppercase()
}

pub fn config_folder() -> Option<PathBuf> {
    folder_in("APPDATA")
}

pub fn cache_folder() -> Option<PathBuf> {
    Some(data_folder()?.join("cache"))
}

pub fn data_folder() -> Option<PathBuf> {
    folder_in("LOCALAPPDATA")
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os(variable)?).join("telecl")).filter(|path| path.is_absolute())
}
