//! The hashes by which both sides tell whether a driver's earlier answer still holds.

use aws_lc_rs::digest::{Context, SHA256};
use opencl_sys::*;
use prost::Message;

use crate::v1::{Answers, KernelDescription, Parameter, ProgramState};

pub type Digest = [u8; 32];

/// The most predicted commands that a client leaves unconfirmed in one session.
pub const UNCONFIRMED: usize = 256;

/// What a platform and its compiler are known by.
const PLATFORM: [u32; 3] = [CL_PLATFORM_VENDOR, CL_PLATFORM_VERSION, CL_PLATFORM_EXTENSIONS];

/// What decides whether a device takes a program and a launch. Like devices of two machines agree on all of these.
const DEVICE: [u32; 14] = [
    CL_DEVICE_NAME,
    CL_DEVICE_VENDOR_ID,
    CL_DEVICE_VERSION,
    CL_DRIVER_VERSION,
    CL_DEVICE_OPENCL_C_VERSION,
    CL_DEVICE_EXTENSIONS,
    CL_DEVICE_IMAGE_SUPPORT,
    CL_DEVICE_MAX_COMPUTE_UNITS,
    CL_DEVICE_MAX_WORK_GROUP_SIZE,
    CL_DEVICE_MAX_WORK_ITEM_SIZES,
    CL_DEVICE_LOCAL_MEM_SIZE,
    CL_DEVICE_MAX_CONSTANT_ARGS,
    CL_DEVICE_MAX_PARAMETER_SIZE,
    CL_DEVICE_COMPILER_AVAILABLE,
];

/// What a launch relies on of a build, and of a kernel on each device. Logs, and figures that only advise, may differ
/// from one build to the next.
const BUILD: [u32; 2] = [CL_PROGRAM_BUILD_STATUS, CL_PROGRAM_BINARY_TYPE];
const WORK_GROUP: [u32; 3] =
    [CL_KERNEL_WORK_GROUP_SIZE, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, CL_KERNEL_LOCAL_MEM_SIZE];

/// A SHA-256 of a list of parts. Each goes in with its length, so that no two lists give the same bytes.
#[derive(Clone)]
pub struct Hasher(Context);

impl Hasher {
    /// `purpose` keeps the hashes of different things apart.
    pub fn new(purpose: &str) -> Self {
        Self(Context::new(&SHA256)).with(purpose)
    }

    pub fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        self.0.update(&(part.as_ref().len() as u64).to_le_bytes());
        self.0.update(part.as_ref());
        self
    }

    pub fn with_all(self, parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.with(parts.into_iter().fold(Self::new("list"), Self::with).finish())
    }

    pub fn finish(self) -> Digest {
        self.0.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
    }
}

/// Encodes only these of the answers.
fn picked(answers: Option<&Answers>, names: &[u32]) -> Vec<u8> {
    let answer = |&name: &u32| Some((name, answers?.by_name.get(&name)?.clone()));
    Answers { by_name: names.iter().filter_map(answer).collect() }.encode_to_vec()
}

/// The same for devices that take the same programs and launches.
pub fn device_kind(platform: Option<&Answers>, device: Option<&Answers>) -> Digest {
    Hasher::new("device").with(picked(platform, &PLATFORM)).with(picked(device, &DEVICE)).finish()
}

/// Covers all of a program's description that a launch relies on. The order of the kernels does not count.
pub fn digest(state: &ProgramState) -> Digest {
    let kernel = |kernel: &KernelDescription| {
        Hasher::new("kernel")
            .with(&kernel.name)
            .with_all(kernel.parameters.iter().map(Message::encode_to_vec))
            .with_all(kernel.work_group_info.iter().map(|info| picked(Some(info), &WORK_GROUP)))
            .finish()
    };
    let mut kernels: Vec<_> = state.kernels.iter().map(kernel).collect();
    kernels.sort_unstable();
    Hasher::new("program")
        .with(state.kernels_code.to_le_bytes())
        .with_all(state.builds.iter().map(|build| build.device.unwrap_or(u32::MAX).to_le_bytes()))
        .with_all(state.builds.iter().map(|build| picked(build.info.as_ref(), &BUILD)))
        .with_all(kernels)
        .finish()
}

/// What a worker must know of a kernel to take its launches before it has been built.
pub fn signature(kernel: &KernelDescription) -> KernelDescription {
    let bare = |parameter: &Parameter| Parameter { info: None, ..parameter.clone() };
    KernelDescription {
        name: kernel.name.clone(),
        parameters: kernel.parameters.iter().map(bare).collect(),
        ..KernelDescription::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::BuildState;

    fn changed(change: impl FnOnce(&mut ProgramState)) -> Digest {
        let kernel = |name: &'static str| KernelDescription {
            name: name.into(),
            parameters: vec![Parameter::default()],
            work_group_info: vec![Answers::default()],
            ..KernelDescription::default()
        };
        let mut state = ProgramState {
            builds: vec![BuildState { device: Some(0), info: Some(Answers::default()) }],
            kernels: vec![kernel("a"), kernel("b")],
            ..ProgramState::default()
        };
        change(&mut state);
        digest(&state)
    }

    fn of_build(name: u32) -> Digest {
        changed(|state| state.builds[0].info.as_mut().unwrap().set(name, "1"))
    }

    fn of_kernel(name: u32) -> Digest {
        changed(|state| state.kernels[0].work_group_info[0].set(name, "1"))
    }

    #[test]
    fn what_may_differ_between_two_builds_does_not_count() {
        let reordered = changed(|state| state.kernels.reverse());
        for other in [reordered, of_build(CL_PROGRAM_BUILD_LOG), of_kernel(CL_KERNEL_PRIVATE_MEM_SIZE)] {
            assert_eq!(other, changed(|_| ()));
        }
    }

    #[test]
    fn what_a_launch_relies_on_counts() {
        for other in [
            changed(|state| state.kernels[0].name = "c".into()),
            changed(|state| state.kernels[1].parameters[0].sizes.push(8)),
            changed(|state| state.kernels[1].parameters[0].kind = 2),
            changed(|state| state.kernels.truncate(1)),
            of_build(CL_PROGRAM_BUILD_STATUS),
            of_kernel(CL_KERNEL_WORK_GROUP_SIZE),
        ] {
            assert_ne!(other, changed(|_| ()));
        }
    }
}
