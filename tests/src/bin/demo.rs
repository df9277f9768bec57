//! `make demo`: renders one picture through a server over TLS, and again on the driver directly.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Parser;
use telecl_tests::{Server, Transport, built, direct, run};

/// Renders one picture through a TeleCL server and directly, and compares the two.
#[derive(Parser)]
struct Options {
    /// The PNG file to write.
    out: PathBuf,
    /// Options for the ray tracer, such as `--width 1920 --samples 256`.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    render: Vec<String>,
}

/// Returns the seconds that the render took.
fn render(mut command: Command, out: &Path, options: &[String]) -> Result<f64> {
    let output = command.arg(out).args(options).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the ray tracer ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let server = Server::start(Transport::Tls)?;
    println!("Started a server on {} and invited a client, which sees:\n", server.address);
    let devices =
        run(direct(built("telecl")).arg("devices").env("TELECL_SERVERS", &server.url))?.success()?;
    println!("{}", devices.stdout);

    println!("Rendering through TeleCL, over TLS");
    let remote = render(server.client(built("raytrace")), &options.out, &options.render)?;
    drop(server);
    println!("Rendering on the driver directly");
    let reference = tempfile::NamedTempFile::new()?;
    let local = render(direct(built("raytrace")), reference.path(), &options.render)?;

    ensure!(std::fs::read(&options.out)? == std::fs::read(reference.path())?, "the two pictures differ");
    println!("\nThrough TeleCL: {remote:.3} s. Directly: {local:.3} s.");
    println!("The two pictures are the same, byte for byte. See {}", options.out.display());
    Ok(())
}
