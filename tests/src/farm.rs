//! Two like servers that one client may use, between which its session can move.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;

use crate::{Cluster, Random, Server, Transport, client};

pub struct Farm {
    /// A program that takes the first platform starts on the first.
    pub servers: [Server; 2],
}

impl Farm {
    /// Both servers get this text as their configuration file.
    pub fn start([first, second]: [Transport; 2], config: &str) -> Result<Self> {
        Ok(Self { servers: [Server::configured(first, config)?, Server::configured(second, config)?] })
    }

    /// Two TLS servers of one authority, which can therefore make links to each other.
    pub fn linked(config: &str) -> Result<Self> {
        Self::linked_by(|authority| Server::configured(Transport::Tls, &format!("{authority}{config}")))
    }

    /// As `linked`. `start` is given what its server's configuration file must begin with.
    pub fn linked_by(start: impl Fn(&str) -> Result<Server>) -> Result<Self> {
        let servers = Cluster::linked_by(2, |_, authority| start(authority))?.servers;
        Ok(Self { servers: servers.try_into().ok().expect("there are two") })
    }

    pub fn urls(&self) -> String {
        self.servers.each_ref().map(|server| server.url.as_str()).join(",")
    }

    pub fn client(&self, program: impl AsRef<OsStr>) -> Command {
        client(&self.urls(), program)
    }

    /// Runs `work`, and meanwhile calls `disturb` for each server in turn, after seeded rests of up to `rest_millis`.
    /// Also returns how often that has said that it has had an effect.
    pub fn keep_disturbing<T>(
        &self,
        seed: u64,
        rest_millis: u64,
        disturb: impl Fn(&Server, &mut Random) -> Result<bool> + Sync,
        work: impl FnOnce() -> T,
    ) -> Result<(T, usize)> {
        let (is_over, mut random) = (AtomicBool::new(false), Random(seed));
        let disturb_all = || {
            let mut count = 0;
            for server in self.servers.iter().cycle().take_while(|_| !is_over.load(SeqCst)) {
                std::thread::sleep(Duration::from_millis(random.below(rest_millis)));
                count += usize::from(disturb(server, &mut random)?);
            }
            anyhow::Ok(count)
        };
        std::thread::scope(|scope| {
            let disturbing = scope.spawn(disturb_all);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            is_over.store(true, SeqCst);
            let count = disturbing.join().expect("it does not panic")?;
            Ok((outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), count))
        })
    }
}
