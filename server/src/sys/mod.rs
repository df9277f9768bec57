//! All that is particular to Linux.

pub mod control_socket;
pub mod sandbox;
