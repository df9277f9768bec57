//! Settings, which the client and the server read in the same way.
//!
//! Each setting is declared once, as a clap argument. The argument's id is its key in a configuration file. The id in
//! capitals, after a prefix, is its environment variable. A flag overrides a variable, which overrides a file.

mod arguments;
mod error;
mod file;
mod sources;
mod values;
mod variables;

pub use error::Error;
pub use file::File;
pub use sources::Sources;
pub use values::{time, unwrapped};
pub use variables::{as_variables, explain, misspelt_variables};
