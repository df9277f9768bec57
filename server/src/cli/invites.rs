//! The commands that manage credentials: `telecld invite`, `invites` and `revoke`.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use telecl_cli::text::table;
use telecl_proto::invite::{HostPort, Invite};

use super::output::{print, remark};
use crate::admin::{self, Answer, Request};
use crate::cache;
use crate::front::identity::authority::{self, Authority};
use crate::front::identity::{Identity, Name, clock, deny_list, invites, revocations};
use crate::state::StateDir;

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
    let told = deny_list.map(|path| deny_list::add(path, name, until)).transpose();
    told.context("revoked on this server, but not yet on the farm")?;
    let here = ended.map_or("No server is running here".into(), |ended| format!("Sessions ended: {ended}"));
    let farm =
        deny_list.map_or("There is no deny list".into(), |path| format!("Added to {}", path.display()));
    print(format!("Revoked {name}. {here}. {farm}, for other servers.\n"))
}
