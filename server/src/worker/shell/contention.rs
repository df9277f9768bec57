//! The worker's part in sharing devices: it passes the front's orders to the schedule, and its demands to the front.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::demand::{Action, DemandReporter};
use crate::control::{Access, DEMAND_INTERVAL, Report};
use crate::sys::control_socket::Control;
use crate::worker::objects::NativeSchedule;
use crate::worker::quota::Holdings;

/// How soon a report is tried again if the front's socket is full.
const RETRY: Duration = Duration::from_millis(1);

pub struct Contention {
    control: Arc<Control>,
    /// One for each device that other sessions use too, by its index.
    reporters: BTreeMap<usize, DemandReporter>,
}

impl Contention {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control, reporters: BTreeMap::new() }
    }

    pub fn set_access(&mut self, schedule: &mut NativeSchedule, device: usize, access: Access) {
        schedule.set_access(device, access);
        if access == Access::Alone {
            self.reporters.remove(&device);
        } else {
            self.reporters.entry(device).or_insert_with(|| DemandReporter::new(Instant::now())).reset();
        }
    }

    /// Call it after each step of the engine. Returns the time within which it must be called again, if any.
    pub fn report(&mut self, schedule: &NativeSchedule, holdings: &Holdings) -> Option<Duration> {
        let review = |(&device, reporter): (&usize, &mut DemandReporter)| {
            let (demand, busy, now) =
                (schedule.devices.demand(device), holdings.busy(device), Instant::now());
            match reporter.review(demand, schedule.devices.access(device), busy, now) {
                Action::Wait(time) => (time < Duration::MAX).then_some(time),
                Action::Report if self.control.send(&Report::Demand { device, demand, busy }).is_err() => {
                    Some(RETRY)
                }
                Action::Report => {
                    reporter.note_reported(demand, busy, now);
                    demand.is_running().then_some(DEMAND_INTERVAL)
                }
            }
        };
        self.reporters.iter_mut().filter_map(review).min()
    }
}
