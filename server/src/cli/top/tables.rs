//! What `telecld top` shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;

use super::layout::Table;
use crate::admin::{DeviceState, DeviceUser, Overview, Summary};
use crate::cli::output::or_dash;

/// As much of a session's id as `telecld end` needs.
const ID_CHARACTERS: usize = 8;

/// The figures of some sessions on one device.
#[derive(Clone, Copy, Default)]
struct Load {
    sessions: usize,
    share: f64,
    memory_bytes: u64,
    /// Bytes a second, to the device and from it.
    traffic: [f64; 2],
}

impl Load {
    fn plus(self, other: Self) -> Self {
        Self {
            sessions: self.sessions + other.sessions,
            share: self.share + other.share,
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
            traffic: [0, 1].map(|way| self.traffic[way] + other.traffic[way]),
        }
    }

    /// The busiest come first. Whole tenths keep rows of about the same share from changing places all the time.
    fn rank(self) -> Reverse<u8> {
        Reverse((10.0 * self.share).round() as u8)
    }

    /// The share, the memory, and the traffic each way.
    fn cells(self) -> [String; 4] {
        let [written, read] = self.traffic.map(|rate| ByteSize(rate as u64).to_string());
        [
            format!("{:.0}%", 100.0 * self.share.min(1.0)),
            ByteSize(self.memory_bytes).to_string(),
            written,
            read,
        ]
    }
}

/// One session on one device.
struct Row<'a> {
    device: &'a DeviceState,
    user: &'a DeviceUser,
    session: &'a Summary,
    load: Load,
}

/// Traffic is what has been added to the `earlier` figures, which are so old.
pub fn of(server: &Overview, earlier: &[Overview], age: Duration) -> [Table; 3] {
    let mut rows = Vec::new();
    for device in &server.devices {
        for user in &device.users {
            let Some(session) = server.sessions.iter().find(|session| session.id == user.session) else {
                continue;
            };
            let devices =
                earlier.iter().flat_map(|server| &server.devices).filter(|it| it.number == device.number);
            let before = devices.flat_map(|device| &device.users).find(|other| other.session == user.session);
            let added = user.totals.since(before.map(|before| before.totals).unwrap_or_default());
            let traffic =
                [added.bytes_in, added.bytes_out].map(|bytes| bytes as f64 / age.as_secs_f64().max(1e-3));
            let load = Load { sessions: 1, share: user.share, memory_bytes: user.memory_bytes, traffic };
            rows.push(Row { device, user, session, load });
        }
    }
    rows.sort_by_key(|row| (row.load.rank(), &row.session.identity, &row.session.id));
    [devices(server, &rows), identities(&rows), sessions(&rows)]
}

fn devices(server: &Overview, rows: &[Row]) -> Table {
    let row = |device: &DeviceState| {
        let own = rows.iter().filter(|row| row.device.number == device.number);
        let load = own.map(|row| row.load).fold(Load::default(), Load::plus);
        let [busy, memory, written, read] = load.cells();
        let name = format!(
            "#{} {}{}",
            device.number,
            if server.is_draining { "(draining) " } else { "" },
            device.name
        );
        let size = ByteSize(device.memory_bytes).to_string();
        vec![name, busy, memory, size, load.sessions.to_string(), device.waiting.to_string(), written, read]
    };
    Table {
        heading: &["DEVICE", "BUSY", "MEMORY", "OF", "SESSIONS", "WAITING", "IN/S", "OUT/S"],
        rows: server.devices.iter().map(row).collect(),
    }
}

fn identities(rows: &[Row]) -> Table {
    let mut groups = BTreeMap::new();
    for row in rows {
        let (_, load) =
            groups.entry((row.device.number, &row.session.identity)).or_insert((row.user, Load::default()));
        *load = load.plus(row.load);
    }
    let row = |((device, identity), (user, load)): ((usize, &String), (&DeviceUser, Load))| {
        let [share, memory, written, read] = load.cells();
        let (weight, priority) = (user.weight.to_string(), format!("{:?}", user.priority).to_lowercase());
        vec![
            identity.clone(),
            format!("#{device}"),
            share,
            memory,
            priority,
            weight,
            written,
            read,
            load.sessions.to_string(),
        ]
    };
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (_, load))| load.rank());
    Table {
        heading: &["IDENTITY", "ON", "SHARE", "MEMORY", "PRIORITY", "WEIGHT", "IN/S", "OUT/S", "SESSIONS"],
        rows: groups.into_iter().map(row).collect(),
    }
}

fn sessions(rows: &[Row]) -> Table {
    let row = |Row { device, session, load, .. }: &Row| {
        let ([share, memory, written, read], label) = (load.cells(), session.label.clone());
        let [program, job, host] = [label.program, label.job, label.host].map(or_dash);
        let age = humantime::format_duration(Duration::from_secs(session.seconds)).to_string();
        let (id, on) = (session.id.chars().take(ID_CHARACTERS).collect(), format!("#{}", device.number));
        vec![id, session.identity.clone(), on, share, memory, program, job, written, read, host, age]
    };
    Table {
        heading: &[
            "SESSION", "IDENTITY", "ON", "SHARE", "MEMORY", "PROGRAM", "JOB", "IN/S", "OUT/S", "HOST", "AGE",
        ],
        rows: rows.iter().map(row).collect(),
    }
}
