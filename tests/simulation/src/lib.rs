//! A deterministic simulation of a session: the client's state machine and the worker's engine, joined in memory by a
//! link that delays, drops and reorders. It has no sockets, threads or clock, so a seed decides all that happens.

mod checks;
mod client;
pub mod device;
mod driver;
mod link;
mod moves;
mod objects;
pub mod program;
pub mod simulation;
pub mod worker;
