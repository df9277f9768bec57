//! Makes a device's times on a new worker go on from those that the program has seen.

use std::sync::Arc;

use opencl_sys::{CL_INVALID_DEVICE, CL_QUEUE_PROFILING_ENABLE};
use telecl_proto::ClResult;
use telecl_proto::v1::{Clock, Id, Timers};

use crate::driver::{Context, Device, EventArgs, Queue};
use crate::worker::objects::Registry;

/// The driver's own profiling time and host time. Not every driver lets the first be read, so a marker is timed.
fn now(context: &Arc<Context>, device: &Arc<Device>) -> Option<(u64, Option<u64>)> {
    let queue = Queue::new(context.clone(), device.clone(), CL_QUEUE_PROFILING_ENABLE, &[]).ok()?;
    let marker = queue.marker(EventArgs { wait_list: &[], with_event: true }).ok()??;
    queue.finish().ok()?;
    let time = marker.times().into_iter().max().filter(|&time| time > 0)?;
    Some((time, device.timers(true).ok().map(|timers| timers.host)))
}

/// The clocks of a context's devices, as the program would see them.
pub fn read(id: Id, context: &Arc<Context>) -> impl Iterator<Item = Clock> {
    context.devices.iter().zip(0..).filter_map(move |(device, index)| {
        let ((time, host), shift) = (now(context, device)?, device.clock_shift());
        Some(Clock {
            context: Some(id),
            device: index,
            device_time: time.wrapping_add(shift.device),
            host_time: host.map(|host| host.wrapping_add(shift.host)),
        })
    })
}

/// Has a device's clocks show what they did `age` nanoseconds ago, plus that time.
pub fn set(registry: &Registry, clock: Clock, age: u64) -> ClResult {
    let context: Arc<Context> = registry.get(clock.context)?;
    let device = context.devices.get(clock.device as usize).ok_or(CL_INVALID_DEVICE)?;
    let shift = |then: u64, now: u64| then.wrapping_add(age).wrapping_sub(now);
    if let Some((time, host)) = now(&context, device) {
        let host = clock.host_time.zip(host).map_or(0, |(then, now)| shift(then, now));
        device.shift_clock(Timers { device: shift(clock.device_time, time), host });
    }
    Ok(())
}
