//! Measures real programs, one at a time and many at once.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use telecl_tests::{Server, Transport, built, direct, repository, run};

use crate::table::{heading, row};
use crate::usage::{self, Usage};
use crate::{TRANSPORTS, Tools, settle};

pub struct Program {
    name: &'static str,
    path: PathBuf,
    arguments: Vec<OsString>,
}

impl Program {
    fn new(name: &'static str, path: impl Into<PathBuf>, arguments: &[&str]) -> Self {
        Self { name, path: path.into(), arguments: arguments.iter().map(Into::into).collect() }
    }

    pub fn demo() -> Self {
        Self::new("The demo", built("raytrace"), &["/dev/null"])
    }

    fn command(&self, server: Option<&Server>) -> Command {
        let mut command = server.map_or_else(|| direct(&self.path), |server| server.client(&self.path));
        command.args(&self.arguments);
        command
    }

    /// Takes the quicker of two runs. A run before them fills the compilers' caches.
    pub fn measure(&self, server: Option<&Server>) -> Result<Usage> {
        let once = || usage::of(&mut self.command(server), server).inspect(|_| settle());
        let (_, first, second) = (once()?, once()?, once()?);
        Ok(if first.seconds < second.seconds { first } else { second })
    }
}

pub fn compare(tools: &Tools) -> Result<()> {
    let filters = "-nostdin -init_hw_device opencl=cl:0.0 -filter_hw_device cl -f lavfi -i testsrc2=size=1280x720:duration=1 \
        -vf format=yuv420p,hwupload,unsharp_opencl,hwdownload,format=yuv420p -f null -";
    let python = Some(repository().join("target/python/bin/python")).filter(|python| python.exists());
    let script = repository().join("tests/programs/relax.py");
    let programs = [
        Program::demo(),
        Program::new("ffmpeg", "ffmpeg", &filters.split(' ').collect::<Vec<_>>()),
        Program::new("PyOpenCL", python.unwrap_or("python3".into()), &[&script.to_string_lossy()]),
    ];
    let columns =
        ["Program", "Way", "Seconds", "Its CPU s", "Its peak MiB", "Worker's CPU s", "Worker's peak MiB"];
    heading("Whole programs, from start to exit", &columns);
    let servers = TRANSPORTS.map(|(name, transport)| Ok((name, tools.warm(Server::start(transport)?)?)));
    let servers = servers.into_iter().collect::<Result<Vec<_>>>()?;
    for program in programs {
        let Ok(local) = program.measure(None).inspect_err(|error| eprintln!("Left out: {error}")) else {
            continue;
        };
        let side = |side: usage::Side| [format!("{:.2}", side.cpu_seconds), format!("{:.0}", side.peak_mib)];
        let start = [program.name.into(), "Direct".into(), format!("{:.2}", local.seconds)];
        row(&[&start[..], &side(local.program), &Default::default() as &[String; 2]].concat());
        for (name, server) in &servers {
            let used = program.measure(Some(server))?;
            let start = [
                String::new(),
                name.to_string(),
                format!("{:.2} ({:.2}×)", used.seconds, used.seconds / local.seconds),
            ];
            row(&[&start[..], &side(used.program), &side(used.worker)].concat());
        }
    }
    Ok(())
}

pub fn crowd(tools: &Tools) -> Result<()> {
    let frame = Program::new("", built("raytrace"), &["/dev/null", "--width", "480"]);
    let together = |server: Option<&Server>, count: usize| {
        let started = Instant::now();
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..count).map(|_| scope.spawn(|| run(&mut frame.command(server))?.success())).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().expect("a client's thread panicked").map(drop))
        })?;
        let seconds = started.elapsed().as_secs_f64();
        settle();
        anyhow::Ok(seconds)
    };
    let servers = [tools.warm(Server::start(Transport::Tls)?)?, tools.warm(Server::start(Transport::Unix)?)?];
    let ways = [None, Some(&servers[0]), Some(&servers[1])];
    ways.iter().try_for_each(|&way| together(way, 1).map(drop))?;
    heading(
        "Seconds until every client has rendered a small frame",
        &["Clients", "Direct", "TLS", "Unix socket"],
    );
    for count in [1, 2, 4, 8, 16] {
        let times = ways.iter().map(|&way| Ok(format!("{:.2}", together(way, count)?)));
        row(&[Ok(count.to_string())].into_iter().chain(times).collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}
