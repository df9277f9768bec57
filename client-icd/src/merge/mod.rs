//! Keeping a merged context's servers in step: what each command needs from the others before it may run.
//!
//! Commands are *planned* one at a time. Planning looks up who has the bytes that a command uses, starts a *crossing* for
//! each range or event that must come from another server, and has the command wait for those crossings' proxies. A
//! command that waits for no user event is planned as it is enqueued, since nothing that is enqueued later can come before
//! it. Any other is sent with a proxy of its own, and is planned when its user events have been set.

mod copies;
mod crossing;
mod gates;
mod planner;
mod region;
mod relay;
mod routes;

pub use copies::{Access, Member, Storage, Use};
pub use gates::Order;
pub use planner::{Command, Planner};
pub use region::Shape;
