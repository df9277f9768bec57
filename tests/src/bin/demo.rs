//! `make demo`: renders one picture through a server over TLS, and again on the driver directly.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Parser;
use telecl_tests::{Cluster, Server, Transport, built, client, direct, eventually, run};

/// Renders one picture through a TeleCL server and directly, and compares the two.
#[derive(Parser)]
struct Options {
    /// Starts a second server. In mid-frame, the session is moved there, and that server is then killed.
    #[arg(long)]
    disturb: bool,
    /// Starts this many servers, and merges their devices into one context.
    #[arg(long, conflicts_with = "disturb", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=16))]
    servers: u8,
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

fn render_disturbed(first: &Server, options: &Options) -> Result<f64> {
    let second = Server::configured(Transport::Tls, &first.authority_setting())?;
    let mut command = client(&format!("{},{}", first.url, second.url), built("raytrace"));
    command.envs([("TELECL_CHECKPOINT", "100ms"), ("TELECL_STATS", "1")]);
    std::thread::scope(|scope| {
        let rendering = scope.spawn(|| render(command, &options.out, &options.render));
        // Checkpoints come only while commands do, so each shows that the frame has got further.
        let await_checkpoints = |server: &Server, count| {
            let has_enough =
                || anyhow::Ok(server.sessions()?.iter().any(|it| it["checkpoints"].as_u64() >= Some(count)));
            eventually("there are checkpoints", || Ok(rendering.is_finished() || has_enough()?))?;
            ensure!(
                !rendering.is_finished(),
                "the frame was over too soon: give it more --samples or --width"
            );
            Ok(())
        };
        await_checkpoints(first, 3)?;
        print!("{}", first.manage(&["move", "--all"])?.success()?.stdout);
        await_checkpoints(&second, 1)?;
        println!("Killed the server on {}", second.address);
        drop(second);
        rendering.join().expect("rendering does not panic")
    })
}

fn main() -> Result<()> {
    let options = Options::parse();
    let cluster = Cluster::linked(options.servers.into(), "")?;
    cluster.servers.iter().for_each(|server| println!("Started a server on {}", server.address));
    println!("Invited a client, which sees:\n");
    let devices =
        run(direct(built("telecl")).arg("devices").env("TELECL_SERVERS", cluster.urls()))?.success()?;
    println!("{}", devices.stdout);

    println!("Rendering through TeleCL, over TLS");
    let remote = if options.disturb {
        render_disturbed(&cluster.servers[0], &options)?
    } else {
        render(cluster.client(built("raytrace")), &options.out, &options.render)?
    };
    drop(cluster);
    println!("Rendering on the driver directly");
    let reference = tempfile::NamedTempFile::new()?;
    let local = render(direct(built("raytrace")), reference.path(), &options.render)?;

    ensure!(std::fs::read(&options.out)? == std::fs::read(reference.path())?, "the two pictures differ");
    println!("\nThrough TeleCL: {remote:.3} s. Directly: {local:.3} s.");
    println!("The two pictures are the same, byte for byte. See {}", options.out.display());
    Ok(())
}
