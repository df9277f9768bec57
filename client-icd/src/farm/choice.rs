//! Listing the servers of all URLs, and keeping the devices that meet the conditions.

use std::collections::HashSet;

use telecl_proto::placement::narrow;

use super::entry::{Entry, Listed};
use super::names;
use super::survey::Survey;
use crate::condition::{self, Condition};
use crate::settings::Settings;
use crate::transport::{Error, Url, background};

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

pub(super) fn urls(settings: &Settings) -> Vec<Result<Url, Error>> {
    let parse = |(number, url): (usize, &String)| {
        // The URL may hold a secret, so the message gives its position in the list instead.
        Url::parse(url, &settings.credentials())
            .map_err(|error| error.of(format_args!("entry {number} of TELECL_SERVERS")))
    };
    let urls: Vec<_> = (1..).zip(&settings.servers).map(parse).collect();
    names::prepare(&urls);
    urls
}
