//! What an operator can ask of a running server, through `telecld`'s commands or with a signal.

mod admin_socket;
pub mod drain;
mod moves;
mod overview;
mod reload;

pub use admin_socket::{AdminSocket, Commands};
pub use reload::Reloader;
