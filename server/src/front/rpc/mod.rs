//! The front's gRPC services.

mod authenticator;
mod parked;
mod server;
mod service;
mod session_keys;

pub use authenticator::Authenticator;
pub use server::{Health, serve};
pub use service::Service;
