//! `telecl devices`: the servers' devices and their load, as a table or as JSON. It starts no session.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use opencl_sys::*;
use serde::Serialize;
use telecl::condition::{self, kind_of};
use telecl::farm::{self, Listed};
use telecl::settings::Settings;
use telecl_cli::text;

use crate::output::{NO_SERVERS, complain};

/// One row of the table, and one object of the JSON.
#[derive(Serialize)]
struct Device {
    server: String,
    address: String,
    platform: String,
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    compute_units: u64,
    memory_bytes: u64,
    driver: String,
    labels: BTreeMap<String, String>,
    state: &'static str,
    sessions: u32,
    leases: u32,
    waiting: u32,
    max_sessions: Option<u32>,
    busy: f64,
    memory_used_bytes: u64,
    memory_free_bytes: u64,
}

/// Fails if any server does not answer, after listing the devices of those that do.
pub fn list(settings: &Settings, json: bool) -> Result<ExitCode> {
    ensure!(!settings.servers.is_empty(), NO_SERVERS);
    let (mut listed, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for entry in farm::list(settings)? {
        listed.extend(entry.listed);
        for error in entry.failures {
            complain(error);
            status = ExitCode::FAILURE;
        }
    }
    farm::keep_matching(&mut listed, &settings.conditions).map_err(|problem| anyhow!(problem))?;
    let devices: Vec<_> = listed.iter().flat_map(describe).collect();
    let text = if json { serde_json::to_string_pretty(&devices)? + "\n" } else { table(&devices) };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(status)
}

fn describe(Listed { front, inventory }: &Listed) -> impl Iterator<Item = Device> {
    condition::devices(inventory).filter_map(move |(platform, info, load)| {
        Some(Device {
            server: front.url.to_string(),
            address: front.target.to_string(),
            platform: platform.info.as_ref()?.text(CL_PLATFORM_NAME),
            name: info.text(CL_DEVICE_NAME),
            kind: kind_of(info),
            compute_units: info.number(CL_DEVICE_MAX_COMPUTE_UNITS),
            memory_bytes: info.number(CL_DEVICE_GLOBAL_MEM_SIZE),
            driver: info.text(CL_DRIVER_VERSION),
            labels: inventory.labels.clone(),
            state: match (inventory.is_draining, load.is_full) {
                (true, _) => "draining",
                (_, true) => "full",
                _ => "open",
            },
            sessions: load.sessions,
            leases: load.leases,
            waiting: load.waiting,
            max_sessions: load.max_sessions,
            busy: f64::from(load.busy_thousandths) / 1000.0,
            memory_used_bytes: load.memory_used,
            memory_free_bytes: load.memory_free,
        })
    })
}

fn table(devices: &[Device]) -> String {
    let row = |device: &Device| {
        let most = device.max_sessions.map(|most| format!("/{most}")).unwrap_or_default();
        let labels: Vec<_> = device.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        [
            device.address.clone(),
            device.name.clone(),
            device.kind.into(),
            if device.waiting > 0 {
                format!("{}, {} waiting", device.state, device.waiting)
            } else {
                device.state.into()
            },
            format!("{}{most}", device.sessions.saturating_add(device.leases)),
            format!("{:.0}%", 100.0 * device.busy),
            format!("{} of {}", ByteSize(device.memory_free_bytes), ByteSize(device.memory_bytes)),
            labels.join(","),
        ]
    };
    text::table(
        ["SERVER", "DEVICE", "TYPE", "STATE", "SESSIONS", "BUSY", "FREE MEMORY", "LABELS"],
        devices.iter().map(row),
    )
}
