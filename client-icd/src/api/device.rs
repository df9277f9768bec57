//! Platforms, devices, sub-devices and timers.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Id, PartitionDevice, ReadTimers, SubDevices, Timers, reply};
use telecl_proto::{ClResult, ensure, queries};

use super::{Info, info};
use crate::objects::handle::Claim;
use crate::objects::{Device, Object, Partition, Platform};
use crate::session::LOST;

const TYPES: u64 = CL_DEVICE_TYPE_DEFAULT
    | CL_DEVICE_TYPE_CPU
    | CL_DEVICE_TYPE_GPU
    | CL_DEVICE_TYPE_ACCELERATOR
    | CL_DEVICE_TYPE_CUSTOM;

/// PoCL's `CL_DEVICE_REMOTE_SERVER_IP_POCL` and `CL_DEVICE_REMOTE_SERVER_PORT_POCL`. Programs for its remote driver
/// already tell servers apart by these.
const SERVER_HOST: u32 = 0x4503;
const SERVER_PORT: u32 = 0x4504;

pub fn of_type(platform: &Platform, wanted: u64) -> ClResult<Vec<Arc<Device>>> {
    ensure(
        wanted & TYPES != 0 && (wanted & !TYPES == 0 || wanted & CL_DEVICE_TYPE_ALL == CL_DEVICE_TYPE_ALL),
        CL_INVALID_DEVICE_TYPE,
    )?;
    let matches = |device: &&Arc<Device>| {
        let default = if platform.is_default(device) { CL_DEVICE_TYPE_DEFAULT } else { 0 };
        (device.number(CL_DEVICE_TYPE) & !CL_DEVICE_TYPE_DEFAULT | default) & wanted != 0
    };
    let devices: Vec<_> = platform.devices().iter().filter(matches).cloned().collect();
    ensure(!devices.is_empty(), CL_DEVICE_NOT_FOUND)?;
    Ok(devices)
}

/// Answers `clGetDeviceInfo`. `room` is the size of the program's buffer.
pub(super) fn ids(devices: &[Arc<Device>]) -> Vec<Id> {
    devices.iter().filter_map(|device| device.id()).collect()
}

pub fn info(device: &Device, name: u32, room: usize) -> Info {
    match name {
        // AMD's driver leaves out the largest free block for a program that has room only for the total.
        CL_DEVICE_GLOBAL_FREE_MEMORY_AMD if room < 2 * size_of::<usize>() => {
            device.info.get(name).map(|sizes| sizes.slice(..sizes.len().min(size_of::<usize>())))
        }
        SERVER_HOST => Ok([device.server.target.host_and_port().0.as_bytes(), &[0]].concat().into()),
        SERVER_PORT => info::value(u32::from(device.server.target.host_and_port().1)),
        CL_DEVICE_PLATFORM => info::handle(&device.platform),
        CL_DEVICE_PARENT_DEVICE => info::handle_or_null(device.parent.as_ref().map(|(parent, _)| parent)),
        CL_DEVICE_REFERENCE_COUNT => info::references(device),
        _ if queries::STRING_LISTS.contains(&name) => {
            // The device keeps these same bytes, so the pointers into them stay valid as long as the device exists.
            let strings = device.info.get(name)?;
            let terminated = strings.split_inclusive(|&byte| byte == 0).filter(|text| text.ends_with(&[0]));
            info::list(terminated.map(|text| text.as_ptr() as usize))
        }
        _ => device.info.get(name),
    }
}

/// Makes the sub-devices if there is `room` for them, and says how many the partition has.
pub fn partition(
    device: &Arc<Device>,
    properties: Vec<i64>,
    room: usize,
) -> ClResult<(u32, Vec<Arc<Device>>)> {
    let _claim = Claim::begin();
    let session = device.session()?;
    let ids: Vec<_> =
        (0..room.min(device.number(CL_DEVICE_MAX_COMPUTE_UNITS) as usize)).map(|_| Id::mint()).collect();
    let command = PartitionDevice { device: device.id(), properties, ids };
    let Some(reply::Value::SubDevices(SubDevices { count, devices })) =
        session.call(Body::PartitionDevice(command.clone()))?
    else {
        return Err(LOST);
    };
    let parent = Some((device.clone(), Partition::new(command, &session)));
    Ok((
        count,
        devices
            .into_iter()
            .take(room)
            .map(|made| Device::new(&device.platform, &device.server, made, parent.clone()))
            .collect(),
    ))
}

/// Reads the device's and the host's timer. The host is the server, so that both agree with profiling times.
pub fn timers(device: &Device, host_only: bool, has_room: bool) -> ClResult<Timers> {
    ensure(device.platform.info.number(CL_PLATFORM_HOST_TIMER_RESOLUTION) != 0, CL_INVALID_OPERATION)?;
    ensure(has_room, CL_INVALID_VALUE)?;
    let _claim = Claim::begin();
    match device.session()?.call(Body::ReadTimers(ReadTimers { device: device.id(), host_only }))? {
        Some(reply::Value::Timers(timers)) => Ok(timers),
        _ => Err(LOST),
    }
}
