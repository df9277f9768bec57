//! The identity's quota, as the worker applies it: devices, memory and time.

mod account;
mod timer;

pub use account::{Account, Holdings, ask_front};
pub use timer::Timer;
