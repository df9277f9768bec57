//! The kernel functions of a built program, and what the driver has said of each.

use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::CL_KERNEL_COMPILE_WORK_GROUP_SIZE;
use rustc_hash::FxHashMap;
use telecl_proto::prediction::{Digest, Hasher};
use telecl_proto::v1::{Answer, Id, KernelDescription};

use crate::lock::Mutex;

/// One function of a built program, shared by all kernel objects made for it.
pub struct Function {
    pub index: u32,
    pub description: KernelDescription,
    /// Its `CL_KERNEL_COMPILE_WORK_GROUP_SIZE`.
    pub required_group: Option<[usize; 3]>,
    /// Shapes that the driver has accepted, each with the most local memory that it was given.
    pub proven: Mutex<FxHashMap<Shape, u64>>,
    /// The same from earlier runs, by [`Shape::digest`].
    pub(super) predicted: FxHashMap<Bytes, u64>,
    /// The driver's answers, by the encoded query.
    pub answers: Mutex<FxHashMap<Vec<u8>, Answer>>,
}

/// All that decides whether the driver accepts a launch, apart from what the client checks itself.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    pub device: Option<Id>,
    pub dimensions: usize,
    pub local: Option<[usize; 3]>,
    /// Whether the work-groups do not divide the global size.
    pub is_ragged: bool,
    /// The order of magnitude of each global size, where that is large enough to meet a limit. `None` for an empty range.
    pub magnitudes: Option<[u32; 3]>,
    /// A digest of the sizes of the arguments that are passed by value.
    pub value_sizes: u64,
}

impl Shape {
    /// What it is known by from one run to the next. `place` is that of its device in the context.
    pub(super) fn digest(&self, place: u32) -> Digest {
        let Self { device: _, dimensions, local, is_ragged, magnitudes, value_sizes } = self;
        Hasher::new("shape")
            .with_all(
                [place.into(), *dimensions as u64, (*is_ragged).into(), *value_sizes].map(u64::to_le_bytes),
            )
            .with_all(local.iter().flatten().map(|side| side.to_le_bytes()))
            .with_all(magnitudes.iter().flatten().map(|magnitude| magnitude.to_le_bytes()))
            .finish()
    }
}

impl Function {
    pub(super) fn new(
        index: u32,
        description: KernelDescription,
        predicted: FxHashMap<Bytes, u64>,
    ) -> Arc<Self> {
        let sides =
            description.work_group_info.first().map(|info| info.sizes(CL_KERNEL_COMPILE_WORK_GROUP_SIZE));
        let required_group =
            sides.map(|sides| [0, 1, 2].map(|axis| sides.get(axis).map_or(0, |&side| side as usize)));
        Arc::new(Self {
            index,
            description,
            required_group,
            proven: Mutex::default(),
            predicted,
            answers: Mutex::default(),
        })
    }
}
