//! Choosing the devices that a program sees.

use super::choice::{keep_matching, list, urls};
use super::entry::{Entry, Listed};
use super::place;
use super::requirement::{await_devices, report_lack};
use crate::guest;
use crate::settings::{Count, Settings};
use crate::transport::Fault;

/// Problems are reported on stderr.
pub(crate) fn choose(settings: &Settings) -> Vec<Listed> {
    let chosen = match settings.devices {
        Count::Best(count) if !settings.servers.is_empty() => {
            place::place(urls(settings), count, settings.clone())
        }
        _ if settings.require => await_devices(settings).and_then(|_| all(settings)).and_then(|listed| {
            if listed.is_empty() { Err("its servers have gone".into()) } else { Ok(listed) }
        }),
        _ if settings.servers.is_empty() => Ok(Vec::new()),
        _ => all(settings),
    };
    chosen.unwrap_or_else(|problem| {
        report_lack(settings.require, problem);
        Vec::new()
    })
}

fn all(settings: &Settings) -> Result<Vec<Listed>, String> {
    usable(list(settings).map_err(|error| error.to_string())?, settings)
}

fn usable(entries: Vec<Entry>, settings: &Settings) -> Result<Vec<Listed>, String> {
    let mut listed = Vec::new();
    for mut entry in entries {
        let draining = entry.listed.extract_if(.., |one| one.inventory.is_draining).map(|one| {
            Fault::Room
                .because("the server is draining, and takes no new sessions: try another, or later")
                .of(one.front)
        });
        entry.failures.extend(draining);
        entry.complaint().inspect(|complaint| guest::warn(complaint));
        listed.extend(entry.listed);
    }
    keep_matching(&mut listed, &settings.conditions).map(|()| listed)
}
