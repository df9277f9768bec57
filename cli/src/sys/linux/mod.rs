//! Where Linux systems keep things.

mod folders;
mod loader;

pub use folders::user_folder;
pub use loader::{LOADER, NO_LOADER, VENDORS, icd_files};
