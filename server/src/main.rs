//! The program around the server's library.

use std::process::ExitCode;

/// A worker makes several small allocations for each command. In the C heap they also slow the driver's own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match telecld::cli::run() {
        Ok(status) => status,
        Err(error) => {
            eprintln!("telecld: {}", telecl_cli::text::printable(format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
