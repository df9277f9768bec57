//! Sub-devices and timers.

use std::sync::Arc;

use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{DeviceDescription, PartitionDevice, ReadTimers, SubDevices};

use super::{Handlers, Outcome};
use crate::driver::Device;

impl Handlers {
    pub(super) fn partition_device(&mut self, command: PartitionDevice) -> Outcome {
        let parent: Arc<Device> = self.registry.get(command.device)?;
        let (count, made) = parent.partition(&command.properties, command.ids.len())?;
        let mut devices = Vec::new();
        for (id, device) in command.ids.into_iter().map(Some).zip(made) {
            let mut info = device.info.clone();
            info.limit_memory(self.account.quota);
            devices.push(DeviceDescription { id, info: Some(info) });
            self.registry.insert(id, device)?;
        }
        Ok(Some(Value::SubDevices(SubDevices { count, devices })))
    }

    pub(super) fn read_timers(&mut self, command: ReadTimers) -> Outcome {
        let device: Arc<Device> = self.registry.get(command.device)?;
        Ok(Some(Value::Timers(device.timers(command.host_only)?)))
    }
}
