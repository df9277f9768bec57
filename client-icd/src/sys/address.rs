//! Where a server listens.

use std::net::SocketAddr;
use std::path::PathBuf;

/// The address of a listening socket. All of a session's connections go to the same one.
#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}
