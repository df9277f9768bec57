//! Where Linux systems keep things.

mod folders;
mod loader;

pub use folders::{cache_folder, config_folder, data_folder, user_folder};
pub use loader::{LOADER, NO_LOADER, VENDORS, icd_files, icd_files_in};

/// How `--help` names the configuration files, the cache and the null device.
pub const CONFIG_FILES: &str = "~/.config/telecl/config.toml, and then /etc/telecl/config.toml";
pub const CACHE_FOLDER: &str = "~/.cache/telecl";
pub const NULL_DEVICE: &str = "/dev/null";

/// The usual spelling of a variable's name.
pub fn variable_name(name: String) -> String {
    name
}
