//! The session's own thread. It reads while no thread of the program is waiting, runs the machine's timer, and
//! connects again when the connection drops or stalls.

use std::sync::Arc;
use std::time::Instant;

use telecl_proto::limits::HEARTBEAT;

use super::connect::connect;
use super::keeper::Keeper;
use super::machine::{Fatal, Medium, Stall};
use super::shell::Shell;
use crate::farm::Home;
use crate::stats;
use crate::transport::Connection;

pub fn run(shell: &Arc<Shell>, home: Home) {
    let mut keeper = Keeper::new(shell.clone(), home);
    loop {
        let state = shell.state.lock();
        let (is_open, timeout) = (state.machine.is_open(), state.machine.timeout());
        let connection = state.attachment.connection.clone();
        drop(state);
        if !is_open {
            return keeper.join();
        }
        let Some(connection) = connection else {
            reconnect(shell, &mut keeper).unwrap_or_else(|reason| shell.lose(reason));
            continue;
        };
        keeper.poll();
        if shell.poller.wait(timeout) {
            connection.link.note_woken();
            shell.receive(&connection);
        }
        handle_timeout(shell, &connection);
    }
}

fn handle_timeout(shell: &Shell, connection: &Arc<Connection>) {
    let link = &connection.link;
    if link.is_write_blocked() && link.flush().is_err() {
        link.socket().shut_down();
    }
    match shell.update(|machine| machine.handle_timeout(Instant::now(), link.is_write_blocked())) {
        Some(Stall::Silent) if is_still_silent(shell, connection) => {
            shell.disconnect(connection);
            shell.lanes().disconnect();
        }
        Some(Stall::Unheard) => shell.disconnect(connection),
        _ => {}
    }
}

/// If it was this process that was stopped, the worker's messages are in the socket, or another thread is reading them.
fn is_still_silent(shell: &Shell, connection: &Connection) -> bool {
    let _no_reader = shell.receiving.lock();
    !connection.link.socket().has_input() && shell.state.lock().machine.is_silent(Instant::now())
}

/// Both sides keep what they have sent until it is acknowledged, so resuming is only connecting again.
fn reconnect(shell: &Shell, keeper: &mut Keeper) -> Result<(), Fatal> {
    let state = shell.state.lock();
    let (worker, medium) = (state.attachment.worker.clone(), state.attachment.medium());
    let absent = state.machine.silence(Instant::now());
    drop(state);
    // Shared memory closes only with its worker, so all that is left is to ask the front why.
    let can_connect = medium == Medium::Network;
    let is_current = || Arc::ptr_eq(&worker, &shell.state.lock().attachment.worker);
    let mut needed = None;
    let connection = loop {
        match connect(&worker, absent, can_connect, || shell.is_open() && is_current()) {
            Ok(connection) => break connection,
            Err(loss) if keeper.keeps_hoping(&worker, &loss, &mut needed) => _ = shell.poller.wait(HEARTBEAT),
            Err(loss) => return Ok(keeper.recover(&worker, loss)?),
        }
    };
    tracing::info!("resumed the session with {}", shell.name());
    stats::add_to(stats::CONNECTING, |cost| cost.calls += 1);
    Ok(shell.resume(&worker, connection)?)
}
