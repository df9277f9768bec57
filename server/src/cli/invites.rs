//! The commands that manage credentials: `telecld invite`, `invites` and `revoke`.

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::ArgMatches;
use serde::Serialize;
use telecl_cli::text::table;
use telecl_proto::invite::{BadAddress, HostPort, Invite};

use super::output::{print, remark};
use crate::admin::{self, Answer, Overview, Request};
use crate::cache;
use crate::front::identity::authority::{self, Authority};
use crate::front::identity::{Identity, Name, clock, deny_list, invites, revocations};
use crate::front::settings::{DEFAULT_PORT, Options};
use crate::parked::Parked;
use crate::state::StateDir;

/// An address whose port may have been left out.
#[derive(Clone)]
pub enum Destination {
    Whole(HostPort),
    Host(String),
}

impl FromStr for Destination {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let host = if text.parse::<Ipv6Addr>().is_ok() { format!("[{text}]") } else { text.into() };
        // A bare number is more likely a port than a host.
        let is_host =
            format!("{host}:{DEFAULT_PORT}").parse::<HostPort>().is_ok() && text.parse::<u16>().is_err();
        text.parse().map(Self::Whole).or_else(|error| is_host.then_some(Self::Host(host)).ok_or(error))
    }
}

impl Destination {
    pub fn with_port(self, port: impl FnOnce() -> Result<u16>) -> Result<HostPort> {
        match self {
            Self::Whole(address) => Ok(address),
            Self::Host(host) => Ok(format!("{host}:{}", port()?).parse()?),
        }
    }
}

/// The first port of the running server, or else of the settings.
pub fn own_port(state: &StateDir, flags: &ArgMatches) -> Result<u16> {
    // A server of an earlier release does not answer this.
    let running = admin::ask_each::<Overview>(state, &Request::Overview).unwrap_or_default();
    let configured = Options::load(flags)?.0.listen.into_iter().filter_map(|address| address.port());
    Ok(running.into_iter().flat_map(|server| server.ports).chain(configured).next().unwrap_or(DEFAULT_PORT))
}

pub fn invite(
    state: &StateDir,
    authority: Option<&Path>,
    name: &Name,
    address: HostPort,
    valid_for: Duration,
) -> Result<()> {
    let is_new = authority.is_none() && !state.path(authority::FILE).exists();
    let authority = Authority::open(state, authority)?;
    if is_new {
        remark(format_args!(
            "made a new authority in {}: only servers that have it take this invite",
            state.path("").display()
        ));
    }
    if address.host().parse::<IpAddr>().is_ok_and(|host| host.is_unspecified()) {
        remark(format_args!("no other machine can reach {address}: give this one's name or address"));
    }
    let credential = authority.issue(state, name, valid_for)?;
    print(Invite { address, pin: authority.pin(), credential }.to_url() + "\n")
}

pub fn list(state: &StateDir, json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        name: String,
        issued: String,
        expires: String,
        status: &'static str,
    }
    // RFC 3339 has no year beyond 9999.
    let date = |seconds: u64| {
        humantime::format_rfc3339_seconds(
            SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(253_402_300_799)),
        )
        .to_string()
    };
    let row = |record: invites::Record| {
        let until =
            record.name.parse().ok().and_then(|name| revocations::revoked_until(state, &name).ok()?);
        let status = match until {
            Some(until) if record.issued <= until => "revoked",
            _ if record.expires <= clock::now() => "expired",
            _ => "valid",
        };
        Row { name: record.name, issued: date(record.issued), expires: date(record.expires), status }
    };
    let rows: Vec<_> = invites::list(state)?.into_iter().map(row).collect();
    if json {
        return print(serde_json::to_string_pretty(&rows)? + "\n");
    }
    print(table(
        ["NAME", "ISSUED", "EXPIRES", "STATUS"],
        rows.into_iter().map(|row| [row.name, row.issued, row.expires, row.status.into()]),
    ))
}

pub fn revoke(state: &StateDir, deny_list: Option<&Path>, name: &Name, force: bool) -> Result<()> {
    let mut names: Vec<_> =
        invites::list(state).unwrap_or_default().into_iter().map(|record| record.name).collect();
    names.dedup();
    let has_connected = state.path(&cache::folder_of(Identity::Named(name.clone()))).exists();
    ensure!(
        force || has_connected || names.contains(&name.to_string()),
        "`{name}` was not invited here and has never connected (invited: {}): check the name, or add --force",
        if names.is_empty() { "nobody".into() } else { names.join(", ") }
    );
    let until = invites::revoke(state, name)?;
    let ended =
        admin::ask_each::<Answer>(state, &Request::Recheck)?.iter().map(Vec::len).reduce(|a, b| a + b);
    let parked = Parked::new(state.clone());
    let own = parked.list().into_iter().filter(|found| found.session.identity == name.to_string());
    let removed = own.map(|found| parked.remove(&found.session.id)).count();
    let told = deny_list.map(|path| deny_list::add(path, name, until)).transpose();
    told.context("revoked on this server, but not yet on the farm")?;
    let here = ended
        .map_or("No server is running here".into(), |ended| format!("Sessions ended: {}", ended + removed));
    let farm =
        deny_list.map_or("There is no deny list".into(), |path| format!("Added to {}", path.display()));
    print(format!("Revoked {name}. {here}. {farm}, for other servers.\n"))
}
