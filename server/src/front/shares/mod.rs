//! Sharing each device's time. `docs/sharing.md` describes it from outside.

mod arbiter;
mod ledger;
#[cfg(test)]
mod simulation;
mod turns;

pub use arbiter::Times;
pub use turns::Turns;
