//! The `telecld` program. All of its work is in the library, which the fuzz targets use too.

use std::process::ExitCode;

/// A worker makes several small allocations for each command. From the C library's heap, they would also slow the
/// driver's own allocations.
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
