//! Where Linux systems keep things.

mod folders;
mod loader;

pub use folders::user_folder;
pub use loader::{NO_LOADER, VENDORS, icd_files};
