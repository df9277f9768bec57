//! `telecld top`: a live view of devices, identities and sessions.

mod layout;
mod tables;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use console::Term;

use super::output::print;
use crate::admin::{self, Overview, Request};
use crate::state::StateDir;

const INTERVAL: Duration = Duration::from_secs(1);

/// Traffic is measured over this many intervals, since workers report only a few times a second.
const RATE_INTERVALS: usize = 3;

/// Draws until it is interrupted. It changes none of the terminal's modes, so nothing has to be restored then. With
/// `once`, or if stdout is no terminal, it prints one view.
pub fn run(state: &StateDir, once: bool) -> Result<()> {
    let (terminal, mut history) = (Term::stdout(), VecDeque::<(Instant, Vec<Overview>)>::new());
    let is_live = !once && terminal.is_term();
    loop {
        let servers: Vec<Overview> = admin::ask_running(state, &Request::Overview)?;
        let (then, earlier) =
            history.front().map_or((Instant::now(), &servers), |(then, earlier)| (*then, earlier));
        let tables: Vec<_> =
            servers.iter().flat_map(|server| tables::of(server, earlier, then.elapsed())).collect();
        let (rows, columns) = terminal
            .size_checked()
            .map_or((usize::MAX, usize::MAX), |(rows, columns)| (rows.into(), columns.into()));
        if is_live {
            // The cursor goes home, and what is left of each line and of the screen is erased, so nothing flickers.
            let lines = layout::lines(&tables, columns - 1, rows - 1);
            print(format!("\x1b[H{}\x1b[K\n\x1b[J", lines.join("\x1b[K\n")))?;
        } else if !history.is_empty() {
            return print(layout::lines(&tables, columns, usize::MAX).join("\n") + "\n");
        }
        history.push_back((Instant::now(), servers));
        history.drain(..history.len().saturating_sub(RATE_INTERVALS));
        std::thread::sleep(INTERVAL);
    }
}
