//! Accepting connections, and routing each to its session's worker or to the front's own gRPC service.

mod connection;
mod connection_limit;
mod destination;
mod listener;
mod router;

pub use connection::{Connection, Peer, Proof};
pub use connection_limit::ConnectionLimit;
pub use listener::{Accepted, Listener};
pub use router::Router;
