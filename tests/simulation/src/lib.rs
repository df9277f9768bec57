//! A deterministic simulation of a session. It has no sockets, threads or clock, so a seed decides all that happens.

pub mod device;
mod driver;
mod objects;
pub mod worker;
