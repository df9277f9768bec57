//! Sub-devices and timers.

use std::sync::Arc;

use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{DeviceDescription, PartitionDevice, ReadTimers, SubDevices, Timers};

use super::session_objects::SessionObjects;
use crate::driver::Device;
use crate::worker::engine::Outcome;

pub fn partition_device(objects: &mut SessionObjects, command: PartitionDevice) -> Outcome {
    let parent: Arc<Device> = objects.registry.get(command.device)?;
    let (count, made) = parent.partition(&command.properties, command.ids.len())?;
    let mut devices = Vec::new();
    for (id, device) in command.ids.into_iter().map(Some).zip(made) {
        let mut info = device.info.clone();
        info.limit_memory(objects.account.quota);
        devices.push(DeviceDescription { id, info: Some(info) });
        objects.registry.insert(id, device)?;
    }
    Ok(Some(Value::SubDevices(SubDevices { count, devices })))
}

pub fn read_timers(objects: &mut SessionObjects, command: ReadTimers) -> Outcome {
    let device: Arc<Device> = objects.registry.get(command.device)?;
    let (timers, shift) = (device.timers(command.host_only)?, device.clock_shift());
    let (device, host) = (timers.device.wrapping_add(shift.device), timers.host.wrapping_add(shift.host));
    Ok(Some(Value::Timers(Timers { device, host })))
}
