//! Measures TeleCL over links with a long round-trip time, which `tests/bench/distant.c` simulates.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use telecl_tests::{Server, Transport, built, direct};

use crate::programs::Program;
use crate::table::{heading, row};
use crate::{Tools, clbench};

const NEAR: &str = "10.77.0.1";
const FAR: &str = "10.77.0.2";

/// The size of clbench's large transfers.
const BYTES: usize = 128 << 20;

pub fn measure(tools: &Tools) -> Result<()> {
    let columns =
        ["Round trip", "The demo, direct s", "The demo s", "TCP copy MB/s", "Write MB/s", "Read MB/s"];
    heading("Over TLS, across a link with a delay", &columns);
    for round_trip in ["1", "20"] {
        let mut inside = Command::new(tools.build("distant")?);
        if !inside
            .arg(round_trip)
            .arg(std::env::current_exe()?)
            .args(["--across", round_trip])
            .status()?
            .success()
        {
            eprintln!(
                "Left out: a link of {round_trip} ms, which needs /dev/net/tun and a network namespace"
            );
        }
    }
    Ok(())
}

pub fn measure_inside(tools: &Tools, round_trip: u32) -> Result<()> {
    let mut server = Server::start_on(&format!("{NEAR}:0"), Transport::Tls, None, direct(built("telecld")))?;
    server.url = server.url.replace(NEAR, FAR);
    let server = tools.warm(server)?;
    let (local, remote) =
        (Program::demo().measure(None)?.seconds, Program::demo().measure(Some(&server))?.seconds);
    let plain = BYTES as f64 / 1e6 / copy_seconds()?;
    let times = clbench::measure(
        &mut server.client(tools.build("clbench")?),
        &["write_128m".into(), "read_128m".into()],
    )?;
    let rates = times
        .iter()
        .map(|time| BYTES as f64 / 1e3 / time.value)
        .map(|rate| format!("{rate:.0} ({:.0}%)", 100.0 * rate / plain));
    let start = [
        format!("{round_trip} ms"),
        format!("{local:.2}"),
        format!("{remote:.2} ({:.2}×)", remote / local),
        format!("{plain:.0}"),
    ];
    row(&start.into_iter().chain(rates).collect::<Vec<_>>());
    Ok(())
}

/// Times five plain TCP copies on one connection, after one that warms it up, and takes the median. A copy ends
/// when the receiver confirms it.
fn copy_seconds() -> Result<f64> {
    let listener = TcpListener::bind((NEAR, 0))?;
    let mut stream = TcpStream::connect((FAR, listener.local_addr()?.port()))?;
    let (mut receiver, _) = listener.accept()?;
    std::thread::spawn(move || {
        let mut bytes = vec![0; BYTES];
        while receiver.read_exact(&mut bytes).and_then(|()| receiver.write_all(&[0])).is_ok() {}
    });
    let bytes = vec![1; BYTES];
    let copy = |_| {
        let started = Instant::now();
        stream.write_all(&bytes).and_then(|()| stream.read_exact(&mut [0])).map(|()| started.elapsed())
    };
    let mut times = (0..6).map(copy).collect::<Result<Vec<_>, _>>()?.split_off(1);
    times.sort();
    Ok(times.get(2).context("no copy was timed")?.as_secs_f64())
}
