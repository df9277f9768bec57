//! Like servers whose devices a client merges into one platform.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;

use crate::{Relay, Server, Transport, client};

pub struct Cluster {
    pub servers: Vec<Server>,
    /// If the cluster is watched, the relay through which the client reaches each server.
    pub from_client: Vec<Relay>,
    /// If it is watched, the relay through which the other servers reach each.
    pub from_peers: Vec<Relay>,
}

impl Cluster {
    pub fn of(servers: Vec<Server>) -> Self {
        Self { servers, from_client: Vec::new(), from_peers: Vec::new() }
    }

    /// TLS servers of one authority, which can therefore make links to each other.
    pub fn linked(count: usize, config: &str) -> Result<Self> {
        Self::linked_by(count, |_, authority| {
            Server::configured(Transport::Tls, &format!("{authority}{config}"))
        })
    }

    /// As `linked`. `start` is given its server's number, and what its configuration file must begin with.
    pub fn linked_by(count: usize, mut start: impl FnMut(usize, &str) -> Result<Server>) -> Result<Self> {
        let mut servers = vec![start(0, "")?];
        for number in 1..count {
            servers.push(start(number, &servers[0].authority_setting())?);
        }
        Ok(Self::of(servers))
    }

    /// As `linked`, with a relay on every connection.
    pub fn watched(count: usize, config: &str) -> Result<Self> {
        Self::watched_by(count, |begin| Server::configured(Transport::Tls, &format!("{begin}{config}")))
    }

    /// As `watched`. `start` is given what its server's configuration file must begin with.
    pub fn watched_by(count: usize, start: impl Fn(&str) -> Result<Server>) -> Result<Self> {
        let mut from_peers = Vec::new();
        let Self { servers, .. } = Self::linked_by(count, |_, authority| {
            let mut relay = Relay::new()?;
            let server = start(&format!("{authority}peer_address = '{}'\n", relay.address))?;
            relay.lead_to(&server)?;
            from_peers.push(relay);
            Ok(server)
        })?;
        let from_client = servers.iter().map(Relay::to).collect::<Result<_>>()?;
        Ok(Self { servers, from_client, from_peers })
    }

    pub fn urls(&self) -> String {
        let url = |(number, server): (usize, &Server)| {
            self.from_client.get(number).map_or(&server.url, |relay| &relay.url).clone()
        };
        self.servers.iter().enumerate().map(url).collect::<Vec<_>>().join(",")
    }

    pub fn client(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = client(&self.urls(), program);
        command.env("TELECL_MERGE", "1").env("TELECL_CACHE_DIR", self.servers[0].client_cache());
        command
    }

    /// The bytes that have gone between the client and the servers, and between servers.
    pub fn carried(&self) -> [u64; 2] {
        [&self.from_client, &self.from_peers].map(|relays| relays.iter().map(Relay::carried).sum())
    }

    pub fn logs(&self) -> String {
        self.servers
            .iter()
            .map(|server| format!("the log of {}:\n{}", server.address, server.log()))
            .collect()
    }
}
