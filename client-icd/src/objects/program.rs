//! Programs.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bytes::Bytes;
use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::v1::{Answers, BuildState, Id, ProgramState};

use super::handle::object;
use super::{Context, Device, Function, Handle, Object};
use crate::lock::{Mutex, rank};

pub struct Program {
    handle: Handle,
    pub devices: Vec<Arc<Device>>,
    pub origin: Origin,
    pub state: Mutex<State>,
    /// How many kernel objects it has.
    pub kernels: AtomicUsize,
    pub context: Arc<Context>,
}
object!(Program, CL_INVALID_PROGRAM);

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
    pub is_building: bool,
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
}

impl Built {
    pub fn new(state: ProgramState) -> Arc<Self> {
        let functions =
            state.kernels.into_iter().zip(0..).map(|(description, index)| Function::new(index, description));
        Arc::new(Self {
            info: state.info.unwrap_or_default(),
            builds: state.builds,
            functions: telecl_proto::check(state.kernels_code).map(|()| functions.collect()),
            binaries: Mutex::default(),
        })
    }

    /// The place of a device among the builds.
    pub fn index_of(&self, context: &Context, device: &Arc<Device>) -> Option<usize> {
        let place = context.devices.iter().position(|own| Arc::ptr_eq(own, device))? as u32;
        let find = |wanted| self.builds.iter().position(|build| build.device == wanted);
        let sibling = |build: &BuildState| {
            let other = build.device.and_then(|place| context.devices.get(place as usize));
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
        Arc::new(Self {
            handle: Handle::new::<Self>(Id::mint()),
            devices,
            origin,
            state: Mutex::default(),
            kernels: 0.into(),
            context,
        })
    }

    /// A driver may build once for all sub-devices of one device, under any of their names.
    pub fn share_builds(one: &Arc<Device>, other: &Arc<Device>) -> bool {
        Arc::ptr_eq(root(one), root(other))
    }

    pub fn built(&self) -> Option<Arc<Built>> {
        self.state.lock().built.clone()
    }

    /// Whether its options are known to rule out work-groups that do not divide the global size.
    pub fn needs_uniform_groups(&self, device: &Device) -> bool {
        let state = self.state.lock();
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

impl Drop for Program {
    fn drop(&mut self) {
        self.context.session.release(self.handle.id);
    }
}
