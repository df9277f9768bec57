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

fn main() -> ExitCode {
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("telecld: {}", telecl_proto::text::printable(format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
