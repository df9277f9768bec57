//! The commands of `exchange.proto`.

use std::rc::Rc;

use opencl_sys::{CL_INVALID_EVENT, CL_INVALID_VALUE};
use telecl_proto::ClResult;
use telecl_proto::extent::{Extent, Layout};
use telecl_proto::v1::{AdoptLink, Offer, Party, Receive};

use super::memory::locate;
use super::session_objects::SessionObjects;
use crate::worker::engine::Outcome;
use crate::worker::exchange::{Memory, Side};
use crate::worker::objects::{HostQueue, NativeSchedule, Registry};
use crate::worker::schedule::DriverQueue;

pub fn adopt_link(objects: &mut SessionObjects, schedule: &NativeSchedule, command: AdoptLink) -> Outcome {
    objects.exchange.adopt(command.link.ok_or(CL_INVALID_VALUE)?, schedule);
    Ok(None)
}

pub fn offer(objects: &mut SessionObjects, schedule: &mut NativeSchedule, command: Offer) -> Outcome {
    let (proxy, link) = command.proxy.zip(command.link).ok_or(CL_INVALID_VALUE)?;
    match side(objects, schedule, command.party) {
        Ok(side) => objects.exchange.offer(link, proxy, side),
        // The other worker would wait for it for ever.
        Err(_) => objects.exchange.close(link),
    }
    Ok(None)
}

pub fn receive(objects: &mut SessionObjects, schedule: &mut NativeSchedule, command: Receive) -> Outcome {
    let proxy = command.proxy.ok_or(CL_INVALID_EVENT)?;
    match side(objects, schedule, command.party) {
        Ok(side) => objects.exchange.receive(command.link, proxy, side, command.compares, schedule),
        Err(code) => schedule.settle_proxy(proxy, code),
    }
    Ok(None)
}

fn side(objects: &SessionObjects, schedule: &mut NativeSchedule, party: Option<Party>) -> ClResult<Side> {
    schedule.admit_exchange(objects.exchange.count())?;
    let party = party.unwrap_or_default();
    let memory = party.place.is_some().then(|| memory(&objects.registry, &party)).transpose();
    let context = memory.iter().flatten().map(|memory| memory.queue.driver.context()).next();
    Ok(Side { watch: schedule.watch(&party.wait_for, &party.follows, context)?, memory })
}

fn memory(registry: &Registry, party: &Party) -> ClResult<Memory> {
    let queue: Rc<HostQueue> = registry.get(party.queue)?;
    let (place, region) = party.place.zip(party.region).ok_or(CL_INVALID_VALUE)?;
    let layout =
        Layout::new(Extent::new(region.into(), 1)?, place.row_pitch as usize, place.slice_pitch as usize)?;
    Ok(Memory { queue, location: locate(registry, place, layout)? })
}
