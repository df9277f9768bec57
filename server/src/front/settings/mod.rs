//! The server's settings. Each is a flag, a variable `TELECLD_KEY` and a key of the configuration file.
//!
//! The doc comments on the fields that clap derives from are the text of `--help`.

mod address;
mod checked;
mod live;
mod options;
mod part;
mod paths;
mod quota;
pub mod quota_warnings;

pub use address::{Address, DEFAULT_PORT};
pub use checked::Settings;
pub use live::{Live, Policy};
pub use options::{LogFormat, Options, PREFIX};
pub use paths::Paths;
pub use quota::{Quota, Quotas, names_device};
