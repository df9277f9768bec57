//! Listing the servers of all URLs, and choosing the devices that a program sees.

use std::collections::HashSet;

use telecl_proto::placement::narrow;

use super::entry::{Entry, Listed};
use super::survey::Survey;
use super::{names, place};
use crate::condition::{self, Condition};
use crate::guest;
use crate::settings::{Count, Settings};
use crate::transport::{Error, Fault, Url, background};

/// Asks every server of every URL, all at once and under one deadline.
pub fn list(settings: &Settings) -> Result<Vec<Entry>, Error> {
    let urls = urls(settings);
    background::run(async move || Survey::of(&urls).await.complete().await)
}

/// Keeps the devices that meet all conditions now. Fails if there were conditions and devices, and no device
/// meets them. A device that several URLs lead to is kept under the first.
pub fn keep_matching(listed: &mut Vec<Listed>, conditions: &[Condition]) -> Result<(), String> {
    let meeting = |one: &Listed| {
        condition::matching(conditions, &one.inventory)
            .filter(|load| condition::has_memory(conditions, load))
            .filter_map(|load| load.device)
            .collect::<Vec<_>>()
    };
    let kept: Vec<_> = listed.iter().map(meeting).collect();
    if !conditions.is_empty() && !listed.is_empty() && kept.iter().all(Vec::is_empty) {
        return Err(condition::mismatch(
            conditions,
            &listed.iter().map(|one| &one.inventory).collect::<Vec<_>>(),
        ));
    }
    let mut seen = HashSet::new();
    for (Listed { inventory, .. }, kept) in listed.iter_mut().zip(kept) {
        let instance = inventory.instance;
        let mut is_new = |device| instance.is_none_or(|server| seen.insert((server, device)));
        narrow(&mut inventory.platforms, |device| kept.contains(&device) && is_new(device));
    }
    listed.retain(|one| !one.inventory.platforms.is_empty());
    Ok(())
}

/// Chooses the devices for this program. Problems are reported on stderr.
pub(crate) fn choose(settings: &Settings) -> Vec<Listed> {
    let chosen = match settings.devices {
        _ if settings.servers.is_empty() => Ok(Vec::new()),
        Count::All => {
            list(settings).map_err(|error| error.to_string()).and_then(|entries| usable(entries, settings))
        }
        Count::Best(count) => place::place(urls(settings), count, settings.clone()),
    };
    chosen.unwrap_or_else(|problem| {
        guest::warn(problem);
        Vec::new()
    })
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

fn urls(settings: &Settings) -> Vec<Result<Url, Error>> {
    let parse = |(number, url): (usize, &String)| {
        // The URL may hold a secret, so the message gives its position in the list instead.
        Url::parse(url, &settings.credentials())
            .map_err(|error| error.of(format_args!("entry {number} of TELECL_SERVERS")))
    };
    let urls: Vec<_> = (1..).zip(&settings.servers).map(parse).collect();
    names::prepare(&urls);
    urls
}
