//! The identity's quota, as the worker applies it: devices, memory and time.

mod account;
mod holdings;
mod timer;

pub use account::{Account, ask_front};
pub use holdings::Holdings;
pub use timer::Timer;
