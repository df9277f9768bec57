//! `telecld`: serves this machine's OpenCL devices to TeleCL clients.

mod cli;
mod control;
#[allow(unsafe_code)]
mod driver;
mod front;
mod settings;
mod state;
mod tls;
mod worker;

use std::process::ExitCode;

/// A worker makes several small allocations for each command. In the C heap they also slow the driver's own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("telecld: {}", telecl_proto::text::printable(format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
