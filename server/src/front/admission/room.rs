//! Making room for all of a returning session's memory before it gets a worker. Otherwise each of its tries would
//! take the part that fits from other programs, and have idle sessions parked in vain.

use std::collections::HashMap;

use telecl_proto::v1::{Id, MemoryNeed};

use crate::front::devices::{Device, Devices};
use crate::front::identity::Identity;
use crate::front::sessions::Table;
use crate::front::sessions::eviction::{self, Outlook};
use crate::front::settings::Policy;

/// Returns whether the `needs` fit, or will once the sessions that rest have been parked.
pub fn make_for(
    table: &mut Table,
    devices: &Devices,
    policy: &Policy,
    identity: &Identity,
    session: Id,
    needs: &[MemoryNeed],
) -> bool {
    let need_on = |device: &Device| needs.iter().find(|it| it.device == Some(device.id)).map(|it| it.bytes);
    let (quota, mut total) = (policy.quotas.of(identity), 0u64);
    let mut lacks: Vec<(u64, HashMap<Id, u64>)> = Vec::new();
    for (device, needed) in devices.all().iter().filter_map(|device| Some((device, need_on(device)?))) {
        let memory = table.memory_of(device, policy);
        if memory.refuses(session, needed) {
            lacks.push((memory.lack(session, needed), memory.of_others(session)));
        }
        total = total.saturating_add(needed);
    }
    lacks.extend(
        quota.memory.filter(|_| total > 0).map(|most| table.credit_lack(identity, session, total, most)),
    );
    // Nobody is parked for one lack unless all can be made up for.
    let can_be_met = lacks.iter().all(|(lack, gains)| {
        eviction::choose(table, policy, quota.priority(), *lack, gains).0 == Outlook::Coming
    });
    if can_be_met {
        for (lack, gains) in &lacks {
            eviction::make_room(table, policy, quota.priority(), *lack, gains);
        }
    }
    can_be_met
}
