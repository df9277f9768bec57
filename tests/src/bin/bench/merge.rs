//! Measures a context across two servers: copies and dependencies with `tests/bench/across.c`, and the demo.

use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use telecl_tests::Transport::Tls;
use telecl_tests::{Cluster, Link, Server, Shape, built, client, direct, run_within};

use crate::peer::{self, Peer};
use crate::table::{Samples, heading, row, short};
use crate::ways::Way;
use crate::{Options, Tools, settle};

pub const ROWS: [&str; 2] = ["across", "demo_across"];

const PATIENCE: Duration = Duration::from_secs(120);

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    if options.wants(ROWS[0]) {
        measure_links(tools, options)?;
    }
    if options.wants(ROWS[1]) && tools.describe_device()?.starts_with("CPU") {
        measure_demo(options)?;
    }
    Ok(())
}

/// The figures that `across` prints.
fn figures(command: &mut Command, shape: Option<Shape>) -> Result<Vec<f64>> {
    let mebibytes = shape.map_or(128, |shape| (shape.megabits_per_second / 12).min(128));
    let output = run_within(command.arg(mebibytes.to_string()), PATIENCE)?.success()?;
    Ok(output.stdout.lines().map(str::parse).collect::<Result<_, _>>()?)
}

/// Runs `across` with a link of this shape from the client to each server, and another between the two.
fn through_telecl(tools: &Tools, shape: Option<Shape>) -> Result<Vec<f64>> {
    let mut links = Vec::new();
    let mut cluster = Cluster::linked_by(2, |_, authority| {
        let (address, mut config) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?, authority.to_owned());
        if let Some(mut link) = shape.map(Link::new) {
            config +=
                &format!("peer_address = '{}'", link.forward(SocketAddr::new(address.ip(), 0), address)?);
            links.push(link);
        }
        tools.warm(Server::launch(&address.to_string(), Tls, None, direct(built("telecld")), &config)?)
    })?;
    for (server, shape) in cluster.servers.iter_mut().zip([shape; 2].into_iter().flatten()) {
        let link = Link::to(server, shape)?;
        server.url = link.url.clone();
        links.push(link);
    }
    // The cache of uploads would make the repeated write look faster than the link.
    figures(cluster.client(tools.build("across")?).env("TELECL_LINK", "fast"), shape)
}

fn measure_links(tools: &Tools, options: &Options) -> Result<()> {
    let columns = [
        "Link",
        "Write, MB/s",
        "Copy, MB/s",
        "Copy after a kernel, MB/s",
        "Dependency, µs",
        "Round trip, µs",
    ];
    heading("Between two servers", &columns);
    let measure = |name: &str, shape: Option<Shape>, run: &dyn Fn() -> Result<Vec<f64>>| {
        let mut cells: [Samples; 4] = Default::default();
        for _ in 0..options.runs {
            cells.iter_mut().zip(run()?).for_each(|(cell, figure)| cell.add(figure));
        }
        let [write, copy, changed, hop] = &cells;
        let round_trip = shape.map(|shape| short(shape.round_trip.as_secs_f64() * 1e6)).unwrap_or_default();
        row(&[
            name.into(),
            write.to_string(),
            copy.beside(write),
            changed.beside(write),
            hop.to_string(),
            round_trip,
        ]);
        anyhow::Ok(())
    };
    for way in options.ways_or(&[Way::Tls, Way::Rack, Way::Office, Way::Home]) {
        if way.is_network() {
            measure(way.name(), way.shape(), &|| through_telecl(tools, way.shape()))?;
        }
    }
    let Some(prefix) = &options.peer else { return Ok(()) };
    let through_peer = || {
        let peers = [Peer::start(tools, prefix, None)?, Peer::start(tools, prefix, None)?];
        figures(&mut peers[0].client_beside(&peers[1], tools.build("across")?), None)
    };
    let measured = measure(&format!("{}, loopback", peer::NAME), None, &through_peer);
    measured.unwrap_or_else(|error| eprintln!("Left out: {}: {error:#}", peer::NAME));
    Ok(())
}

fn measure_demo(options: &Options) -> Result<()> {
    let cluster = Cluster::linked_by(2, |core, authority| {
        let mut command = direct("taskset");
        command.args(["--cpu-list", &core.to_string()]).arg(built("telecld"));
        command.envs([("POCL_MAX_PTHREAD_COUNT", "1"), ("POCL_CPU_MAX_CU_COUNT", "1")]);
        Server::launch("127.0.0.1:0", Tls, None, command, authority)
    })?;
    let on_cores = |cores| {
        let mut command = direct("taskset");
        command.args(["--cpu-list", cores]).arg(built("raytrace"));
        command
    };
    let mut cells: [Samples; 4] = Default::default();
    for _ in 0..options.runs {
        let remote = [client(&cluster.servers[0].url, built("raytrace")), cluster.client(built("raytrace"))];
        for (cell, mut command) in cells.iter_mut().zip(remote.into_iter().chain(["0", "0,1"].map(on_cores)))
        {
            settle();
            cell.add(run_within(command.arg("/dev/null"), PATIENCE)?.success()?.stdout.trim().parse()?);
        }
    }
    heading("Seconds of the demo", &["Way", "One core", "Two cores", "Speed-up"]);
    for (way, pair) in ["A server on each", "Direct"].into_iter().zip(cells.chunks(2)) {
        let speed_up = pair[0].ratio_to(&pair[1]).context("no run")?;
        row(&[way.into(), pair[0].to_string(), pair[1].to_string(), format!("{speed_up:.2}×")]);
    }
    Ok(())
}
