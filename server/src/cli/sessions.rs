//! The commands that need a running server: `telecld sessions`, `end` and `drain`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use telecl_cli::text::table;

use super::output::print;
use crate::admin::{self, Answer, Request};
use crate::state::StateDir;

fn ask_running(state: &StateDir, request: &Request) -> Result<Answer> {
    let missing = || format!("no server is running with the state directory {}", state.path("").display());
    admin::ask(state, request)?.with_context(missing)
}

pub fn list(state: &StateDir, json: bool) -> Result<()> {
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

pub fn end(state: &StateDir, start: &str) -> Result<()> {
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
    while wait && !admin::socket_folder(state)?.connect_to_all()?.is_empty() {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
