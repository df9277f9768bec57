//! The commands that manage a server and its invites.

use std::io::Write;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde::Serialize;
use telecl_cli::text::{printable, table};
use telecl_proto::invite::{HostPort, Invite};

use crate::admin::{self, Answer, Request};
use crate::front::authority::{self, Authority};
use crate::front::identity::{Identity, Name};
use crate::front::{deny_list, invites};
use crate::state::StateDir;

fn print(text: impl AsRef<str>) -> Result<()> {
    Ok(std::io::stdout().write_all(text.as_ref().as_bytes())?)
}

/// On stderr, so that a script's pipe does not get it.
pub fn remark(text: impl std::fmt::Display) {
    eprintln!("telecld: {}", printable(format!("{text:#}")));
}

fn ask_running(state: &StateDir, request: &Request) -> Result<Answer> {
    let missing = || format!("no server is running with the state directory {}", state.path("").display());
    admin::ask(state, request)?.with_context(missing)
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

pub fn list_invites(state: &StateDir, json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        name: String,
        issued: String,
        expires: String,
        status: &'static str,
    }
    // The format has no year beyond 9999.
    let date = |seconds: u64| {
        humantime::format_rfc3339_seconds(
            SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(253_402_300_799)),
        )
        .to_string()
    };
    let row = |record: invites::Record| {
        let until = record.name.parse().ok().and_then(|name| invites::revoked_until(state, &name).ok()?);
        let status = match until {
            Some(until) if record.issued <= until => "revoked",
            _ if record.expires <= invites::now() => "expired",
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
    let has_come = state.path(&format!("cache/{}", Identity::Named(name.clone()))).exists();
    ensure!(
        force || has_come || names.contains(&name.to_string()),
        "`{name}` was not invited here and has never connected (invited: {}): check the name, or add --force",
        if names.is_empty() { "nobody".into() } else { names.join(", ") }
    );
    let until = invites::revoke(state, name)?;
    let ended = admin::ask(state, &Request::Recheck)?;
    let told = deny_list.map(|path| deny_list::add(path, name, until)).transpose();
    told.context("revoked on this server, but not yet on the farm")?;
    let here =
        ended.map_or("No server is running here".into(), |ended| format!("Sessions ended: {}", ended.len()));
    let farm =
        deny_list.map_or("There is no deny list".into(), |path| format!("Added to {}", path.display()));
    print(format!("Revoked {name}. {here}. {farm}, for other servers.\n"))
}

pub fn list_sessions(state: &StateDir, json: bool) -> Result<()> {
    let sessions = ask_running(state, &Request::Sessions)?;
    if json {
        return print(serde_json::to_string_pretty(&sessions)? + "\n");
    }
    let rows = sessions.into_iter().map(|session| {
        let age = humantime::format_duration(Duration::from_secs(session.seconds)).to_string();
        let link = if session.connected { "connected" } else { "absent" };
        let memory = ByteSize(session.memory_bytes).to_string();
        [session.id, session.identity, session.source, age, link.into(), memory, session.devices.join(", ")]
    });
    print(table(["SESSION", "IDENTITY", "FROM", "AGE", "CLIENT", "MEMORY", "DEVICES"], rows))
}

pub fn end_session(state: &StateDir, start: &str) -> Result<()> {
    let mut sessions = ask_running(state, &Request::Sessions)?;
    sessions.retain(|session| !start.is_empty() && session.id.starts_with(start));
    match &sessions[..] {
        [only] => ask_running(state, &Request::End(only.id.clone())).map(drop),
        [] => bail!("no session's id starts with `{start}`: `telecld sessions` lists them"),
        _ => bail!("{} sessions' ids start with `{start}`: give more of it", sessions.len()),
    }
}

pub fn drain(state: &StateDir, deadline: Option<Duration>, wait: bool) -> Result<()> {
    let sessions = ask_running(state, &Request::Drain(deadline))?;
    print(format!("Draining. The server stops once its sessions have ended: {}.\n", sessions.len()))?;
    while wait && !admin::Folder::open(state)?.connect()?.is_empty() {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
