//! The commands that need a running server: `telecld sessions`, `end`, `move`, `drain` and `reload`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use telecl_cli::text::table;

use super::output::{or_dash, print, remark};
use crate::admin::{self, Answer, Reloaded, Request, Summary};
use crate::parked::{Description, Parked};
use crate::state::StateDir;

fn ask_running(state: &StateDir, request: &Request) -> Result<Answer> {
    Ok(admin::ask_running::<Answer>(state, request)?.into_iter().flatten().collect())
}

/// The running server's sessions, and then the parked ones.
fn all(state: &StateDir) -> Result<Answer> {
    let mut sessions = ask_running(state, &Request::Sessions)?;
    for Description { session, parked, .. } in Parked::new(state.clone()).list() {
        let seconds = session.seconds + parked.elapsed().unwrap_or_default().as_secs();
        // Its worker may still be ending.
        if sessions.iter().all(|live| live.id != session.id) {
            sessions.push(Summary { pid: 0, seconds, connected: false, parked: true, ..session });
        }
    }
    Ok(sessions)
}

pub fn list(state: &StateDir, json: bool) -> Result<()> {
    let sessions = all(state)?;
    if json {
        return print(serde_json::to_string_pretty(&sessions)? + "\n");
    }
    let rows = sessions.into_iter().map(|session| {
        let age = humantime::format_duration(Duration::from_secs(session.seconds)).to_string();
        let link = match (session.parked, session.connected) {
            (true, _) => "parked",
            (_, true) => "connected",
            _ => "absent",
        };
        let memory = ByteSize(session.memory_bytes).to_string();
        let devices = session.devices.join(", ");
        let [host, program, job] =
            [session.label.host, session.label.program, session.label.job].map(or_dash);
        [session.id, session.identity, session.source, age, link.into(), memory, devices, host, program, job]
    });
    print(table(
        ["SESSION", "IDENTITY", "FROM", "AGE", "CLIENT", "MEMORY", "DEVICES", "HOST", "PROGRAM", "JOB"],
        rows,
    ))
}

/// The id of the one session whose id has this start.
fn find(state: &StateDir, start: &str) -> Result<String> {
    let mut sessions = all(state)?;
    sessions.retain(|session| !start.is_empty() && session.id.starts_with(start));
    match &sessions[..] {
        [only] => Ok(only.id.clone()),
        [] => bail!("no session's id starts with `{start}`: `telecld sessions` lists them"),
        _ => bail!("{} sessions' ids start with `{start}`: give more of it", sessions.len()),
    }
}

pub fn end(state: &StateDir, start: &str) -> Result<()> {
    let id = find(state, start)?;
    ask_running(state, &Request::End(id.clone())).map(|_| Parked::new(state.clone()).remove(&id))
}

/// Without the `start` of an id, it moves all sessions.
pub fn move_away(state: &StateDir, start: Option<&str>) -> Result<()> {
    let named = start.map(|start| find(state, start)).transpose()?;
    let (sessions, mut failures) = (ask_running(state, &Request::Move(named.clone()))?, Vec::new());
    ensure!(named.is_none() || !sessions.is_empty(), "the session has ended, or is parked");
    for (id, outcome) in sessions.into_iter().filter_map(|session| Some((session.id, session.moved?))) {
        match outcome {
            Ok(done) => print(format!("Session {id} has moved {done}.\n"))?,
            Err(reason) => failures.push(format!("session {id} has not moved: {reason}")),
        }
    }
    let last = failures.pop();
    failures.into_iter().for_each(remark);
    last.map_or(Ok(()), |failure| bail!(failure))
}

pub fn drain(state: &StateDir, deadline: Option<Duration>, moves: bool, wait: bool) -> Result<()> {
    let request = if moves { Request::DrainAndMove(deadline) } else { Request::Drain(deadline) };
    let sessions = ask_running(state, &request)?;
    print(format!("Draining. The server stops once its sessions have ended: {}.\n", sessions.len()))?;
    while wait && !admin::socket_folder(state)?.connect_to_all()?.is_empty() {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

pub fn reload(state: &StateDir) -> Result<()> {
    for answer in admin::ask_running::<Reloaded>(state, &Request::Reload)? {
        let warnings = answer.map_err(|error| anyhow!("nothing has changed: {error}"))?;
        warnings.iter().for_each(remark);
    }
    print("Reloaded quotas, labels and limits.\n")
}
