//! The benchmark's instruments, on which its figures and the tests that count bytes rely.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use telecl_tests::{Carried, Link, Server, Shape, Transport, built, client, direct, empty_driver, run};

use crate::{World, telecld, tests};

tests! {
    a_link_counts_what_it_carries_and_is_never_faster_than_its_shape
    each_habit_gives_its_result_across_a_link
    every_measured_call_works_on_the_empty_driver
    the_benchmark_prints_only_the_rows_that_are_asked_for
}

/// A busy machine can only make a link slower, so these bounds do not depend on its speed.
fn a_link_counts_what_it_carries_and_is_never_faster_than_its_shape(_: &World) -> Result<()> {
    const BYTES: usize = 250_000;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut link = Link::new(Shape { round_trip: Duration::from_millis(100), megabits_per_second: 10 });
    let near = link.forward("127.0.0.1:0".parse()?, listener.local_addr()?)?;
    let (message, started): (Vec<_>, _) =
        ((0..BYTES).map(|index| (index % 251) as u8).collect(), Instant::now());
    let ask = || {
        let mut stream = TcpStream::connect(near)?;
        stream.write_all(&message).and_then(|()| stream.shutdown(Shutdown::Write))?;
        std::io::read_to_string(stream)
    };
    let answer = || {
        let (mut stream, mut received) = (listener.accept()?.0, Vec::new());
        stream.read_to_end(&mut received)?;
        stream.write_all(if received == message { b"whole" } else { b"wrong" })
    };
    std::thread::scope(|scope| {
        let askers = [(); 2].map(|()| (scope.spawn(answer), scope.spawn(ask)).1);
        for asker in askers {
            ensure!(asker.join().expect("the thread panicked")? == "whole");
        }
        Ok(())
    })?;
    // The handshake and the exchange take a round trip each, and the two connections share 400 ms of the wire.
    ensure!(started.elapsed() >= Duration::from_millis(600), "it took only {:?}", started.elapsed());
    assert_eq!(link.take_carried(), Carried { up: 2 * BYTES as u64, down: 10 });
    assert_eq!(link.take_carried(), Carried::default());
    Ok(())
}

fn each_habit_gives_its_result_across_a_link(world: &World) -> Result<()> {
    let (traffic, server) = (world.bench_program("traffic")?, Server::start(Transport::Tls)?);
    let link = Link::to(&server, Shape::OFFICE)?;
    let names = run(direct(&traffic).arg("--list"))?.success()?.stdout;
    for name in names.lines() {
        run(client(&link.url, &traffic).arg(name))?.success()?;
    }
    // The scene is random, so it cannot have gone round the link or been compressed.
    let carried = link.take_carried();
    ensure!(carried.up > 64 << 20, "{carried:?} for {names}");
    Ok(())
}

fn every_measured_call_works_on_the_empty_driver(world: &World) -> Result<()> {
    let mut command = telecld();
    command.env("OCL_ICD_VENDORS", empty_driver(world.folder.path())?);
    let server = Server::start_with(Transport::Tls, None, command)?;
    let listed = run(server.client("clinfo").arg("--list"))?.success()?.stdout;
    ensure!(listed.contains("Empty (TeleCL)"), "{listed}");
    let output = run(server.client(world.bench_program("calls")?).args(["-r", "1"]))?.success()?;
    ensure!(output.stdout.lines().count() == 8 && output.stderr.is_empty(), "{output:?}");
    Ok(())
}

fn the_benchmark_prints_only_the_rows_that_are_asked_for(_: &World) -> Result<()> {
    let mut command = direct(built("bench"));
    command.args(["--only", "blocking_writes,light,launch", "--way", "rack", "--runs", "1"]);
    let printed = run(&mut command)?.success()?.stdout;
    let rows = printed.lines().filter_map(|line| line.strip_prefix("| `")?.strip_suffix(" |"));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split(" | ").collect()).collect();
    let names: Vec<_> = rows.iter().map(|row| row[0]).collect();
    assert_eq!(names, ["blocking_writes`", "light`, median µs", "light`, 99th percentile µs", "launch`"]);
    ensure!(rows.iter().flatten().all(|cell| !cell.is_empty()), "{printed}");
    // The writes are 5.24 MB of random data.
    ensure!((5.24..5.5).contains(&rows[0][2].parse::<f64>()?), "{printed}");
    Ok(())
}
