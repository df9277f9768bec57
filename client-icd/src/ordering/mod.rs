//! The order of a context's commands, as far as the client must know it: what a command waits for, how its end is
//! reported, and when its call may return. `objects::submit` applies it to each command.

mod backlog;
mod early_writes;
mod queue;
pub mod rules;
mod turn;
mod unfinished;

pub use backlog::load_of;
pub use early_writes::{EarlyWrites, MemoryUsage, WriteTarget};
pub use queue::RemoteQueue;
pub use turn::TakenTurn;
pub use unfinished::{Tracker, Unfinished};
