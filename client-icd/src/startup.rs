//! The library's start, at a program's first call, and its end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use telecl_proto::route::INSIDE_SERVER;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::farm::{self, Listed};
use crate::objects::Platform;
use crate::settings::{Link, Settings};
use crate::{guest, host, session, stats, sys, trace, transport};

/// Returns the platforms of all servers that answered when the program first asked.
pub fn platforms() -> &'static [Arc<Platform>] {
    static PLATFORMS: OnceLock<Vec<Arc<Platform>>> = OnceLock::new();
    PLATFORMS.get_or_init(|| match std::env::var_os(INSIDE_SERVER).is_none().then(|| Settings::load(None)) {
        Some(Ok(settings)) => discover(&settings),
        Some(Err(error)) => {
            farm::report_lack(Settings::may_require(), error);
            Vec::new()
        }
        None => Vec::new(),
    })
}

fn discover(settings: &Settings) -> Vec<Arc<Platform>> {
    start_reports(settings);
    if settings.servers.is_empty() {
        Settings::misspelt_variables().into_iter().for_each(guest::warn);
    }
    host::SCANS.store(settings.scan, Ordering::Relaxed);
    transport::JOB_TAG.get_or_init(|| settings.job.clone().unwrap_or_default());
    session::LINK.get_or_init(|| if settings.sync { Link::Fast } else { settings.link });
    let servers = farm::choose(settings);
    for Listed { front, .. } in &servers {
        let round_trips = front.url.round_trips_to_call() + usize::from(front.lease.is_some());
        stats::add_to(stats::CONNECTING, |cost| cost.round_trips += round_trips);
    }
    Platform::all_of(servers, settings)
}

/// Starts the log, the statistics and the trace that the settings ask for, and registers the work for the exit.
fn start_reports(settings: &Settings) {
    match settings.log.as_deref().filter(|filter| !filter.is_empty()).map(str::parse::<Targets>) {
        Some(Ok(filter)) => {
            let lines =
                tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
            // The library's copy of `tracing` is its own, so no other subscriber can be in the way.
            let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
        }
        Some(Err(error)) => guest::warn(format_args!("TELECL_LOG: {error}")),
        None => {}
    }
    static PRINTS_STATS: AtomicBool = AtomicBool::new(false);
    if settings.stats {
        PRINTS_STATS.store(true, Ordering::Relaxed);
        stats::enable();
    }
    if let Some(path) = &settings.stats_file
        && let Err(error) = stats::file::start(path)
    {
        guest::warn(format_args!("TELECL_STATS_FILE: cannot write {path}: {error}"));
    }
    if let Some(path) = &settings.trace
        && let Err(error) = trace::start(path)
    {
        guest::warn(format_args!("TELECL_TRACE: cannot write {path}: {error}"));
    }
    sys::exit::at_exit(|| {
        session::end_all();
        farm::release_leases();
        if let Err(error) = trace::finish() {
            guest::warn(format_args!("TELECL_TRACE: {error}"));
        }
        if let Err(error) = stats::file::finish() {
            guest::warn(format_args!("TELECL_STATS_FILE: {error}"));
        }
        if PRINTS_STATS.load(Ordering::Relaxed) {
            sys::stdio::write_stderr(stats::report().unwrap_or_default().as_bytes());
        }
    });
}
