//! The front's record of its sessions: whose each is, what it holds, and whether it is about to end.

mod caller;
pub mod departures;
pub mod eviction;
pub mod exits;
mod memory;
mod session;
mod shared;
mod table;
mod usage;

pub use caller::Caller;
pub use session::{IssuedTicket, Origin, Session};
pub use shared::Sessions;
pub use table::Table;
