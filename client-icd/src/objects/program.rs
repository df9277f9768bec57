//! Programs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::prediction::Digest;
use telecl_proto::v1::{Answers, BuildState, Id, ProgramState};

use super::handle::object;
use super::{Context, Device, Function, Handle, Object, Site};
use crate::lock::{Mutex, rank};
use crate::predictions::{Entry, ProvenLaunch};
use crate::session::Prediction;

pub struct Program {
    handle: Handle,
    pub devices: Vec<Arc<Device>>,
    pub origin: Origin,
    /// One for each server that has any of its devices.
    pub parts: Vec<Part>,
    pub is_building: AtomicBool,
    /// How many kernel objects it has.
    pub kernels: AtomicUsize,
    pub context: Arc<Context>,
}
object!(Program, CL_INVALID_PROGRAM);

/// A program on one server.
pub struct Part {
    pub site: Arc<Site>,
    pub devices: Vec<Arc<Device>>,
    pub state: Mutex<State>,
}

pub enum Origin {
    Source(Bytes),
    Il(Bytes),
    Binaries,
    BuiltInKernels,
    Link,
}

#[derive(Default)]
pub struct State {
    /// `None` for a program from source that has never been built.
    pub built: Option<Arc<Built>>,
    /// The key of the entry for its creation, if it was made from binaries or IL.
    pub created_as: Option<Digest>,
    /// Whether it has been built, compiled or specialized. Its next build may depend on that, and is not predicted.
    pub has_history: bool,
    /// The options of each device's latest build, as the program gave them.
    pub options: FxHashMap<Id, Vec<u8>>,
}

/// All that the driver said of a program after its latest build.
pub struct Built {
    pub info: Answers,
    pub builds: Vec<BuildState>,
    pub functions: Result<Vec<Arc<Function>>, i32>,
    /// The binaries, in the order of `builds`, once the program has asked for them.
    pub binaries: Mutex<Option<Vec<Bytes>>, rank::Request>,
    /// Where it is kept for later runs.
    pub(super) entry: Option<Arc<Entry>>,
    /// Set if the driver said all this in an earlier run.
    pub prediction: Option<Prediction>,
}

impl Built {
    pub fn new(
        state: ProgramState,
        entry: Option<Arc<Entry>>,
        predicted: Option<(Prediction, Vec<ProvenLaunch>)>,
    ) -> Arc<Self> {
        let (prediction, launches) = predicted.unzip();
        let mut shapes = FxHashMap::<Bytes, FxHashMap<Bytes, u64>>::default();
        for ProvenLaunch { kernel, shape, local_bytes } in launches.into_iter().flatten() {
            let most = shapes.entry(kernel).or_default().entry(shape).or_default();
            *most = local_bytes.max(*most);
        }
        let functions = state.kernels.into_iter().zip(0..).map(|(description, index)| {
            let predicted = shapes.remove(&description.name).unwrap_or_default();
            Function::new(index, description, predicted)
        });
        Arc::new(Self {
            info: state.info.unwrap_or_default(),
            builds: state.builds,
            functions: telecl_proto::check(state.kernels_code).map(|()| functions.collect()),
            binaries: Mutex::default(),
            entry,
            prediction,
        })
    }

    /// Waits until the worker has the program. Any command that asks the driver about it must come after this.
    pub fn await_confirmation(&self) -> ClResult {
        self.prediction.as_ref().map_or(Ok(()), Prediction::wait)
    }

    /// Whether the calling thread may send a predicted build without waiting for that. The worker keeps only one
    /// thread's jobs in order, and a driver does not build a program while a launch waits with a kernel of it.
    pub fn can_be_followed(&self, site: &Site) -> bool {
        self.prediction.as_ref().is_none_or(|own| {
            let is_own = |build: &Prediction| build.completion.id == own.completion.id;
            own.is_of_this_thread() && !site.awaited_builds.lock().iter().any(is_own)
        })
    }

    /// The place of a device among the builds.
    pub fn index_of(&self, site: &Site, device: &Arc<Device>) -> Option<usize> {
        let place = site.place_of(device)?;
        let find = |wanted| self.builds.iter().position(|build| build.device == wanted);
        let sibling = |build: &BuildState| {
            let other = build.device.and_then(|place| site.devices.get(place as usize));
            other.is_none_or(|other| Program::share_builds(other, device))
        };
        find(Some(place)).or_else(|| self.builds.iter().position(sibling))
    }
}

fn root(device: &Arc<Device>) -> &Arc<Device> {
    device.parent.as_ref().map_or(device, |(parent, _)| root(parent))
}

impl Program {
    pub fn new(context: Arc<Context>, devices: Vec<Arc<Device>>, origin: Origin) -> Arc<Self> {
        let part = |site: &Arc<Site>| {
            let devices: Vec<_> = devices.iter().filter(|device| site.hosts(device)).cloned().collect();
            (!devices.is_empty()).then(|| Part { site: site.clone(), devices, state: Mutex::default() })
        };
        Arc::new(Self {
            handle: Handle::new::<Self>(Id::mint()),
            parts: context.sites.iter().filter_map(part).collect(),
            devices,
            origin,
            is_building: false.into(),
            kernels: 0.into(),
            context,
        })
    }

    /// A driver may build once for all sub-devices of one device, under any of their names.
    pub fn share_builds(one: &Arc<Device>, other: &Arc<Device>) -> bool {
        Arc::ptr_eq(root(one), root(other))
    }

    /// Its part on a device's server.
    pub fn part_for(&self, device: &Device) -> Option<&Part> {
        self.parts.iter().find(|part| part.site.hosts(device))
    }

    /// The parts that have any of these devices, or with none all parts. Those on lost servers are left out, unless
    /// that leaves none.
    pub fn live_parts(&self, devices: &[Arc<Device>]) -> Vec<&Part> {
        let is_meant =
            |part: &&Part| devices.is_empty() || devices.iter().any(|device| part.site.hosts(device));
        let (lost, live): (Vec<_>, Vec<_>) =
            self.parts.iter().filter(is_meant).partition(|part| part.site.session.is_lost());
        if live.is_empty() { lost } else { live }
    }

    /// See [`Built::await_confirmation`].
    pub fn await_confirmation(&self) -> ClResult {
        self.live_parts(&[])
            .into_iter()
            .filter_map(Part::built)
            .try_for_each(|built| built.await_confirmation())
    }

    /// Whether its options are known to rule out work-groups that do not divide the global size.
    pub fn needs_uniform_groups(&self, device: &Device) -> bool {
        let Some(state) = self.part_for(device).map(|part| part.state.lock()) else { return false };
        let options = state
            .options
            .get(&device.handle().id)
            .map(|options| String::from_utf8_lossy(options))
            .unwrap_or_default();
        let is_first_edition = !options.contains("-cl-std=") || options.contains("-cl-std=CL1");
        matches!(self.origin, Origin::Source(_))
            && (is_first_edition || options.contains("-cl-uniform-work-group-size"))
    }

    pub fn has_device(&self, device: &Arc<Device>) -> bool {
        self.devices.iter().any(|own| Arc::ptr_eq(own, device))
    }
}

impl Part {
    pub fn built(&self) -> Option<Arc<Built>> {
        self.state.lock().built.clone()
    }

    /// Those of these devices that are its server's.
    pub fn own(&self, devices: &[Arc<Device>]) -> Vec<Arc<Device>> {
        devices.iter().filter(|device| self.site.hosts(device)).cloned().collect()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.parts.iter().for_each(|part| part.site.session.release(self.handle.id));
    }
}
