//! Where Linux systems keep things.

mod folders;
mod loader;

pub use folders::{cache_folder, config_folder, data_folder, user_folder};
pub use loader::{LOADER, NO_LOADER, VENDORS, icd_files};
