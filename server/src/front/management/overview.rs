//! What `telecld top` shows of each device.

use telecl_proto::v1::{DeviceLoad, Id};

use crate::admin::{DeviceState, DeviceUser};
use crate::front::devices::{Device, Devices};
use crate::front::sessions::{Session, Table};
use crate::front::settings::Policy;

pub fn devices(table: &mut Table, devices: &Devices, policy: &Policy) -> Vec<DeviceState> {
    let loads = table.loads(devices, policy);
    let state = |(device, load): (&Device, DeviceLoad)| {
        let user = |(id, session): (&Id, &Session)| {
            let (quota, used) = (policy.quotas.of(&session.principal.identity), session.use_of(device));
            DeviceUser {
                session: id.to_string(),
                weight: quota.weight(),
                priority: quota.priority(),
                share: used.busy_share(),
                memory_bytes: used.memory(),
                totals: used.totals,
            }
        };
        let users = table.live.iter().filter(|(id, _)| table.board.devices_of(**id).contains(&device.id));
        DeviceState {
            number: device.number,
            name: device.name.clone(),
            memory_bytes: load.memory_size,
            waiting: load.waiting,
            users: users.map(user).collect(),
        }
    };
    devices.all().iter().zip(loads).map(state).collect()
}
