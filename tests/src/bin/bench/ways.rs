//! The ways in which a program reaches the device, and one run of a program on one of them.

use std::ffi::OsStr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use telecl_tests::{Carried, Link, Output, Server, Shape, Transport, client, direct, run_within};
use tempfile::TempDir;

use crate::peer::Peer;
use crate::{Options, Tools, settle};

/// A driver with an empty cache compiles some programs' kernels for minutes.
const PATIENCE: Duration = Duration::from_secs(900);

/// The peer hangs in some programs.
const PATIENCE_WITH_PEER: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Way {
    /// On the driver itself.
    Direct,
    /// Through a Unix socket.
    Unix,
    /// Over TLS on loopback.
    Tls,
    /// Over TLS, with a round trip of 0.1 ms and 10 Gbit/s.
    Rack,
    /// Over TLS, with 0.5 ms and 1 Gbit/s.
    Office,
    /// Over TLS, with 20 ms and 100 Mbit/s.
    Home,
}

impl Way {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "Direct",
            Self::Unix => "Unix socket",
            Self::Tls => "TLS, loopback",
            Self::Rack => "Rack",
            Self::Office => "Office",
            Self::Home => "Home",
        }
    }

    pub fn shape(self) -> Option<Shape> {
        match self {
            Self::Direct | Self::Unix | Self::Tls => None,
            Self::Rack => Some(Shape::RACK),
            Self::Office => Some(Shape::OFFICE),
            Self::Home => Some(Shape::HOME),
        }
    }

    /// Whether it is over TCP, and so is open to the peer too.
    pub fn is_network(self) -> bool {
        !matches!(self, Self::Direct | Self::Unix)
    }
}

/// What one run of a program gave.
pub struct Run {
    pub output: Output,
    pub seconds: f64,
    /// Only a simulated link counts bytes.
    pub carried: Option<Carried>,
}

impl Run {
    /// The total of `TELECL_STATS`.
    pub fn round_trips(&self) -> Result<f64> {
        let total = self.output.stderr.lines().find_map(|line| line.strip_prefix("telecl: total "));
        Ok(total.and_then(|row| row.split_whitespace().nth(1)).context("no statistics")?.parse()?)
    }
}

/// Servers and clients whose caches start empty, and last from one run to the next.
pub struct Site<'a> {
    tools: &'a Tools,
    options: &'a Options,
    tls: Server,
    unix: Option<Server>,
    caches: TempDir,
}

impl<'a> Site<'a> {
    pub fn start(tools: &'a Tools, options: &'a Options, ways: &[Way]) -> Result<Self> {
        let unix = ways.contains(&Way::Unix).then(|| Server::start(Transport::Unix)).transpose()?;
        Ok(Self { tools, options, tls: Server::start(Transport::Tls)?, unix, caches: tempfile::tempdir()? })
    }

    /// Runs a program directly or through TeleCL. `prepare` adds its arguments and variables.
    pub fn run(&self, way: Way, program: impl AsRef<OsStr>, prepare: impl Fn(&mut Command)) -> Result<Run> {
        let command = match (way, way.shape()) {
            (_, Some(shape)) => return self.run_across(shape, program, prepare),
            (Way::Direct, _) => return self.time(direct(program), "direct", None, prepare, PATIENCE),
            (Way::Unix, _) => self.unix.as_ref().context("no server has a Unix socket")?.client(program),
            _ => self.tls.client(program),
        };
        self.time(command, "telecl", None, prepare, PATIENCE).inspect(|_| settle())
    }

    pub fn run_across(
        &self,
        shape: Shape,
        program: impl AsRef<OsStr>,
        prepare: impl Fn(&mut Command),
    ) -> Result<Run> {
        let link = Link::to(&self.tls, shape)?;
        self.time(client(&link.url, program), "telecl", Some(&link), prepare, PATIENCE).inspect(|_| settle())
    }

    /// Runs a program through the peer, on loopback or across a link.
    pub fn run_on_peer(
        &self,
        shape: Option<Shape>,
        program: impl AsRef<OsStr>,
        prepare: impl Fn(&mut Command),
    ) -> Result<Run> {
        let peer = Peer::start(self.tools, self.options.peer.as_ref().context("no peer is named")?, shape)?;
        self.time(peer.client(program), "peer", peer.link.as_ref(), prepare, PATIENCE_WITH_PEER)
    }

    /// Programs save their kernels' binaries, so each kind of platform has a `cache` of its own.
    fn time(
        &self,
        mut command: Command,
        cache: &str,
        link: Option<&Link>,
        prepare: impl Fn(&mut Command),
        patience: Duration,
    ) -> Result<Run> {
        command.env("XDG_CACHE_HOME", self.caches.path().join(cache)).env_remove("TELECL_CACHE_DIR");
        std::fs::create_dir_all(self.caches.path().join(cache))?;
        prepare(&mut command);
        let started = Instant::now();
        let output = run_within(&mut command, patience)?.success()?;
        Ok(Run { output, seconds: started.elapsed().as_secs_f64(), carried: link.map(Link::take_carried) })
    }
}
