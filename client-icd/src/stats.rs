//! `TELECL_STATS`: what each OpenCL call has cost on the network.

mod cost;
pub mod file;
mod forecast;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::OnceLock;

pub use self::cost::{CHECKPOINTS, CONNECTING, CROSSINGS, Cost, DEFERRED, MOVES, PATCHES};
use crate::lock::Mutex;

static COSTS: OnceLock<Mutex<BTreeMap<&'static str, Cost>>> = OnceLock::new();

/// A line for each time that a session has gone on with another worker.
static HANDOVERS: Mutex<Vec<String>> = Mutex::new(Vec::new());

thread_local! {
    static CALL: Cell<&'static str> = const { Cell::new("(background)") };
}

pub fn enable() {
    COSTS.get_or_init(Mutex::default);
}

/// Runs one OpenCL call, to which all that this thread spends meanwhile is charged.
pub fn within<T>(call: &'static str, run: impl FnOnce() -> T) -> T {
    let _span = crate::trace::call(call);
    add_to(call, |cost| cost.calls += 1);
    charging(call, run)
}

/// Charges to `call` all that this thread spends in `run`.
pub fn charging<T>(call: &'static str, run: impl FnOnce() -> T) -> T {
    let outer = CALL.replace(call);
    let result = run();
    CALL.set(outer);
    result
}

/// The call that this thread is in.
pub fn current() -> &'static str {
    CALL.get()
}

pub fn add(charge: impl FnOnce(&mut Cost)) {
    add_to(CALL.get(), charge);
}

pub fn add_to(call: &'static str, charge: impl FnOnce(&mut Cost)) {
    if let Some(costs) = COSTS.get() {
        charge(costs.lock().entry(call).or_default());
    }
}

/// Logs that a session has gone on with another worker, which has taken `bytes` in each direction.
pub fn note_handover(bytes: usize, line: String) {
    tracing::info!("the session has {line}");
    add_to(MOVES, |cost| {
        (cost.calls, cost.sent, cost.received) = (cost.calls + 1, cost.sent + bytes, cost.received + bytes)
    });
    if COSTS.get().is_some() {
        HANDOVERS.lock().push(format!("a session has {line}"));
    }
}

/// The table, dearest first, and what it would cost on typical links, if statistics are on.
pub fn report() -> Option<String> {
    let mut rows: Vec<_> = COSTS.get()?.lock().clone().into_iter().collect();
    rows.sort_by_key(|(_, cost)| std::cmp::Reverse((cost.round_trips, cost.sent + cost.received)));
    let total = rows.iter().fold(Cost::default(), |sum, (_, cost)| Cost {
        calls: sum.calls + cost.calls,
        round_trips: sum.round_trips + cost.round_trips,
        sent: sum.sent + cost.sent,
        received: sum.received + cost.received,
    });
    let forecast = forecast::lines(&rows, &total);
    let mut table = format!(
        "telecl: {:<40} {:>10} {:>11} {:>14} {:>14}\n",
        "call", "calls", "round_trips", "bytes_sent", "bytes_received"
    );
    for (call, Cost { calls, round_trips, sent, received }) in rows.into_iter().chain([("total", total)]) {
        writeln!(table, "telecl: {call:<40} {calls:>10} {round_trips:>11} {sent:>14} {received:>14}").ok()?;
    }
    HANDOVERS.lock().iter().chain(&forecast).try_for_each(|line| writeln!(table, "telecl: {line}")).ok()?;
    Some(table)
}
