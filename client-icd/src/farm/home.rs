//! The server on which a program's next session starts. It is the server whose devices the program was shown, for as
//! long as that accepts sessions. After that, it is any other of the program's servers that has equivalent devices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use humantime::format_duration;
use opencl_sys::*;
use telecl_proto::placement::SAMPLE;
use telecl_proto::v1::{Answers, DeviceLoad, Id, Inventory};

use super::choice::list;
use super::entry::{Listed, is_capped, waiting};
use super::lease_renewal;
use crate::lock::Mutex;
use crate::settings::Settings;
use crate::transport::{Error, Fault, Front, Worker};
use crate::{condition, guest};

/// How often a program that is waiting for its devices asks again.
const POLL: Duration = Duration::from_millis(700);

/// A program may rely on what it has been told of a device, so a replacement must give the same answers to these.
const EQUAL: [u32; 7] = [
    CL_DEVICE_NAME,
    CL_DEVICE_VENDOR,
    CL_DEVICE_VERSION,
    CL_DRIVER_VERSION,
    CL_DEVICE_EXTENSIONS,
    CL_DEVICE_IMAGE_SUPPORT,
    CL_DEVICE_SVM_CAPABILITIES,
];

/// A replacement's answers to these must be at least as large.
const LIMITS: [u32; 3] =
    [CL_DEVICE_MAX_WORK_GROUP_SIZE, CL_DEVICE_LOCAL_MEM_SIZE, CL_DEVICE_MAX_CONSTANT_ARGS];

/// These may be a hundredth smaller, since identical machines report slightly different amounts.
const MEMORY_SIZES: [u32; 2] = [CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE];

/// Its clones follow each other to another server.
#[derive(Clone)]
pub struct Home {
    server: Arc<Mutex<Replacement>>,
    /// The first server's inventory, cut down to the devices that the program sees.
    inventory: Arc<Inventory>,
    settings: Arc<Settings>,
}

/// A server that has the program's devices, or their equivalents.
#[derive(Clone)]
pub struct Replacement {
    pub front: Front,
    /// See `Inventory.instance`.
    instance: Option<Id>,
}

impl Home {
    pub fn new(Listed { front, inventory }: Listed, settings: Settings) -> Self {
        let server = Arc::new(Replacement { front, instance: inventory.instance }.into());
        Self { server, inventory: inventory.into(), settings: settings.into() }
    }

    pub fn front(&self) -> Front {
        self.server.lock().front.clone()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Has later sessions start on this server.
    pub fn follow(&self, server: Replacement) {
        lease_renewal::follow(&server.front);
        *self.server.lock() = server;
    }

    /// Whether the server limits the sessions on a device.
    pub fn is_capped(&self) -> bool {
        is_capped(&self.inventory)
    }

    /// Asks how many are queuing for the program's devices, and gives that as a clause.
    pub fn waiting(&self) -> String {
        let mut listed = list(&self.settings).unwrap_or_default().into_iter().flat_map(|entry| entry.listed);
        let own = listed.find(|server| server.front.target == self.front().target);
        waiting(own.iter().flat_map(|own| condition::matching(&self.settings.conditions, &own.inventory)))
    }

    /// Says where the job runs, if the settings ask for that.
    pub fn announce(&self, worker: &Worker) {
        if self.settings.announce {
            let job = self.settings.job.as_ref().map_or("this job".into(), |tag| format!("job {tag:?}"));
            let names: Vec<_> =
                condition::devices(&self.inventory).map(|(_, info, _)| info.text(CL_DEVICE_NAME)).collect();
            let (devices, server, session) = (names.join(", "), self.front(), worker.session);
            guest::warn(format_args!("{job} runs on {devices} of {server}, in session {session}"));
        }
    }

    /// Starts a session. A program that holds a lease or requires its devices waits, as it did when it started.
    pub fn open(&self) -> Result<Worker, Error> {
        let (started, mut has_told) = (Instant::now(), false);
        loop {
            let front = self.front();
            let failure = match front.open() {
                Ok(worker) => return Ok(worker),
                Err(failure) => failure,
            };
            front.lease.iter().for_each(|lease| lease.stop_renewing());
            let mut is_full = false;
            for other in self.replacements() {
                match other.front.open() {
                    Ok(worker) => {
                        tracing::info!("{failure}; going on with {}", other.front);
                        self.follow(other);
                        return Ok(worker);
                    }
                    Err(error) => is_full |= error.fault == Fault::Room,
                }
            }
            let is_required = self.settings.require && failure.fault != Fault::Credentials;
            let may_wait =
                is_required || (front.lease.is_some() && (is_full || failure.fault == Fault::Room));
            if !may_wait || started.elapsed() >= self.settings.wait {
                return Err(failure);
            }
            if !std::mem::replace(&mut has_told, true) {
                guest::warn(format_args!(
                    "{failure}: waiting up to {} for a turn",
                    format_duration(self.settings.wait)
                ));
            }
            std::thread::sleep(POLL);
        }
    }

    /// Returns the least loaded of the other servers that could replace this one.
    pub fn replacements(&self) -> Vec<Replacement> {
        self.fitting().into_iter().filter(|other| !self.is_own(other)).take(SAMPLE).collect()
    }

    /// As `replacements`, with this server itself in front if it takes sessions.
    pub fn candidates(&self) -> Vec<Replacement> {
        let mut servers = self.fitting();
        servers.sort_by_key(|server| !self.is_own(server));
        servers.into_iter().take(SAMPLE + 1).collect()
    }

    /// Returns the reason if every server refuses the program's credentials, since waiting would not help then.
    pub fn refusal(&self) -> Option<Error> {
        let entries = list(&self.settings).ok().filter(|all| all.iter().all(|it| it.listed.is_empty()))?;
        let failures: Vec<_> = entries.into_iter().flat_map(|entry| entry.failures).collect();
        failures.first().filter(|_| failures.iter().all(|it| it.fault == Fault::Credentials)).cloned()
    }

    fn is_own(&self, other: &Replacement) -> bool {
        let own = self.server.lock();
        other.front.target == own.front.target || (own.instance.is_some() && other.instance == own.instance)
    }

    /// The servers that take sessions and have the program's devices or their equivalents, the least loaded first.
    fn fitting(&self) -> Vec<Replacement> {
        let listed = list(&self.settings).unwrap_or_default().into_iter().flat_map(|entry| entry.listed);
        let own = self.front().target;
        let open = listed.filter(|server| !server.inventory.is_draining);
        let mut rated: Vec<_> = open
            .filter_map(|server| Some((self.load_of(&server.inventory, server.front.target == own)?, server)))
            .collect();
        // All programs of a server that has gone look for another at once, so ties are broken at random.
        fastrand::Rng::with_seed(Id::random().low).shuffle(&mut rated);
        rated.sort_by_key(|(load, _)| *load);
        let lease = self.front().lease;
        let convert = |(_, Listed { front, inventory })| Replacement {
            front: Front { lease: lease.clone(), ..front },
            instance: inventory.instance,
        };
        rated.into_iter().map(convert).collect()
    }

    /// Says whether the equivalents of the program's devices on another server are full, and how busy they are.
    /// Returns `None` if that server lacks any of them.
    /// The program's own server counts even if a reload has lowered the memory that it shows.
    fn load_of(&self, other: &Inventory, is_own: bool) -> Option<(bool, u64)> {
        let fitting: Vec<_> = condition::matching(&self.settings.conditions, other).collect();
        let like = |(_, own, wanted): (_, &Answers, &DeviceLoad)| {
            let is_wanted = |load: &DeviceLoad| load.device == wanted.device && fitting.contains(&load);
            condition::devices(other).find(|(_, info, load)| {
                is_wanted(load) && is_like(info, own) && (is_own || is_as_large(info, own))
            })
        };
        condition::devices(&self.inventory).map(like).try_fold((false, 0), |(is_full, score), found| {
            found.map(|(.., load)| (is_full || load.is_full, score + load.score()))
        })
    }
}

fn is_like(other: &Answers, own: &Answers) -> bool {
    EQUAL.iter().all(|&name| other.get(name) == own.get(name))
        && LIMITS.iter().all(|&name| other.number(name) >= own.number(name))
}

fn is_as_large(other: &Answers, own: &Answers) -> bool {
    MEMORY_SIZES.iter().all(|&name| other.number(name) >= own.number(name) / 100 * 99)
}
