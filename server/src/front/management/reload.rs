//! Reading the settings again, for `telecld reload` and SIGHUP.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::ArgMatches;
use telecl_cli::text::printable;

use crate::front::devices::Devices;
use crate::front::sessions::{Sessions, Table};
use crate::front::settings::{Live, Options, Policy, Settings, quota_warnings};
use crate::front::workers::Spares;
use crate::sys::signals::Hangups;

pub struct Reloader {
    /// The command line of `telecld serve`, and the settings that it gave at the start.
    pub flags: ArgMatches,
    pub first: Arc<Settings>,
    pub live: Arc<Live>,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
    pub spares: Arc<Spares>,
}

impl Reloader {
    /// Returns warnings, such as of settings that have changed and need a restart. After an error, nothing has changed.
    pub fn reload(&self) -> Result<Vec<String>, String> {
        let (policy, unapplied) = self
            .read()
            .map_err(|error| printable(format!("{error:#}")))
            .inspect_err(|error| tracing::error!("settings not reloaded: {error}"))?;
        let names =
            quota_warnings::for_uninvited_names(&policy.quotas, &self.first.state).into_iter().map(printable);
        let warnings: Vec<_> = names
            .chain(unapplied.iter().map(|key| format!("`{key}` has changed, and needs a restart")))
            .collect();
        self.apply(policy);
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!("settings reloaded");
        Ok(warnings)
    }

    pub async fn on_each(self: Arc<Self>, mut hangups: Hangups) {
        loop {
            hangups.next().await;
            // The log has the outcome.
            let _ = self.reload();
        }
    }

    fn read(&self) -> Result<(Policy, Vec<String>)> {
        let first = &self.first.options;
        let path = first
            .paths
            .config
            .as_ref()
            .context("the server has no configuration file: restart it with --config")?;
        // A pipe would now be read as empty, and so would lift every quota.
        anyhow::ensure!(
            path.is_file(),
            "{} is gone, or is not a file that can be read again",
            path.display()
        );
        let (options, quotas) = Options::load(&self.flags)?;
        options
            .check()
            .and_then(|()| self.devices.check_quotas(&quotas))
            .with_context(|| path.display().to_string())?;
        let keys: BTreeSet<_> = options.texts.keys().chain(first.texts.keys()).collect();
        let needs_restart =
            |key: &&String| !Policy::has(key) && options.texts.get(*key) != first.texts.get(*key);
        Ok((Policy::new(&options, quotas), keys.into_iter().filter(needs_restart).cloned().collect()))
    }

    fn apply(&self, policy: Policy) {
        let mut table = self.sessions.lock();
        table.board.set_limits(policy.limits);
        let Table { live, turns, .. } = &mut *table;
        for (&id, session) in live {
            turns.reweigh(id, policy.quotas.of(&session.principal.identity));
            // A session that had no memory quota has asked for no credit.
            session.credit = session.credit.max(session.memory());
            session.worker.change_bounds(policy.bounds_of(&session.principal.identity));
        }
        self.live.set(policy);
        self.spares.discard_all();
    }
}
