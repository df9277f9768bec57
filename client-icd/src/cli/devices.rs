//! `telecl devices`: the servers' devices, as a table or as JSON. It starts no session.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use opencl_sys::*;
use serde::Serialize;
use telecl::settings::Settings;
use telecl::transport::{self, Server};
use telecl_proto::text;
use telecl_proto::v1::Inventory;

#[derive(Serialize)]
struct Device {
    server: String,
    platform: String,
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    compute_units: u64,
    memory_bytes: u64,
    driver: String,
}

/// Fails if any server does not answer, after listing the devices of those that do.
pub fn list(json: bool) -> Result<ExitCode> {
    let settings = Settings::load()?;
    ensure!(!settings.servers.is_empty(), super::NO_SERVERS);
    let (mut devices, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for listed in transport::list_all(&settings) {
        match listed {
            Ok((server, inventory)) => devices.extend(describe(&server, inventory)),
            Err(error) => {
                super::complain(error);
                status = ExitCode::FAILURE;
            }
        }
    }
    let text = if json { serde_json::to_string_pretty(&devices)? + "\n" } else { table(&devices) };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(status)
}

fn describe(server: &Server, inventory: Inventory) -> Vec<Device> {
    let mut devices = Vec::new();
    for platform in inventory.platforms {
        let name = platform.info.unwrap_or_default().text(CL_PLATFORM_NAME);
        devices.extend(platform.devices.into_iter().filter_map(|device| device.info).map(|info| {
            let kinds = [
                (CL_DEVICE_TYPE_GPU, "GPU"),
                (CL_DEVICE_TYPE_CPU, "CPU"),
                (CL_DEVICE_TYPE_ACCELERATOR, "accelerator"),
            ];
            Device {
                server: server.to_string(),
                platform: name.clone(),
                name: info.text(CL_DEVICE_NAME),
                kind: kinds
                    .into_iter()
                    .find(|(bit, _)| info.number(CL_DEVICE_TYPE) & bit != 0)
                    .map_or("custom", |(_, kind)| kind),
                compute_units: info.number(CL_DEVICE_MAX_COMPUTE_UNITS),
                memory_bytes: info.number(CL_DEVICE_GLOBAL_MEM_SIZE),
                driver: info.text(CL_DRIVER_VERSION),
            }
        }));
    }
    devices
}

fn table(devices: &[Device]) -> String {
    let row = |device: &Device| {
        let memory = format!("{:.1} GiB", device.memory_bytes as f64 / f64::from(1 << 30));
        [
            &device.server,
            &device.name,
            device.kind,
            &device.compute_units.to_string(),
            &memory,
            &device.platform,
        ]
        .map(String::from)
    };
    text::table(["SERVER", "DEVICE", "TYPE", "UNITS", "MEMORY", "PLATFORM"], devices.iter().map(row))
}
