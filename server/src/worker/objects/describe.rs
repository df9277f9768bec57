//! Descriptions of platforms and devices, under ids that every process of a server agrees on.

use opencl_sys::{CL_DEVICE_NAME, CL_PLATFORM_NAME, CL_PLATFORM_VERSION};
use telecl_proto::v1::{DeviceDescription, Id, PlatformDescription};
use uuid::Uuid;

use crate::driver::Platform;

/// Describes the platforms in the order given. An id depends on names, so a driver that changes under a running server makes
/// its devices unknown instead of swapping them.
pub fn platforms(platforms: &[Platform]) -> Vec<PlatformDescription> {
    let describe = |(index, platform): (usize, &Platform)| {
        let name = format!(
            "{index} {} {}",
            platform.info.text(CL_PLATFORM_NAME),
            platform.info.text(CL_PLATFORM_VERSION)
        );
        let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes());
        let devices: Vec<_> = (platform.devices.iter().enumerate())
            .map(|(index, device)| DeviceDescription {
                id: Some(
                    Uuid::new_v5(&id, format!("{index} {}", device.info.text(CL_DEVICE_NAME)).as_bytes())
                        .into(),
                ),
                info: Some(device.info.clone()),
            })
            .collect();
        PlatformDescription {
            id: Some(Id::from(id)),
            info: Some(platform.info.clone()),
            default_device: devices[platform.default_device].id,
            dialect: Some(platform.dialect()),
            devices,
        }
    };
    platforms.iter().enumerate().map(describe).collect()
}
