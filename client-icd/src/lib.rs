//! `libtelecl.so`: an OpenCL driver whose devices are on other machines.
//!
//! `docs/architecture.md` gives the order of its modules, each of which uses only those after it.

mod api;
mod capabilities;
pub mod condition;
pub mod farm;
#[allow(unsafe_code)]
mod ffi;
mod guest;
#[allow(unsafe_code)]
mod host;
mod includes;
mod lock;
mod merge;
mod objects;
mod ordering;
mod predictions;
mod session;
pub mod settings;
mod shadow;
mod startup;
mod stats;
#[allow(unsafe_code)]
mod sys;
mod trace;
pub mod transport;

// For the `telecl` program, which is a crate of its own.
pub use sys::setup;

#[cfg(feature = "fuzz")]
pub use session::fuzz;
// The simulation in `tests/simulation` drives these without the shell.
#[doc(hidden)]
pub use {host::HostPtr, host::HostRegion, host::Pages, ordering::rules, session::chunks, session::machine};

/// The same cases in every run of a property test.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
