//! Finds out what each of a kernel's parameters takes, so that a client never mistakes a number
//! for a handle and can check an argument by itself.

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::queries;
use telecl_proto::v1::{Answers, Parameter, ParameterKind};

use crate::driver::{Argument, Kernel};

/// No device that we know takes a larger argument by value.
const LARGEST_VALUE: usize = 4352;
static ZEROS: [u8; LARGEST_VALUE + 1] = [0; LARGEST_VALUE + 1];

/// Describes a parameter, using its kind and size from the program's binary if they are `known`. The kernel's
/// argument is left with an arbitrary value.
pub fn parameter(kernel: &mut Kernel, index: u32, known: Option<(ParameterKind, u64)>) -> Parameter {
    let info = Answers::collect(queries::ARGUMENT, |name| kernel.argument_info(index, name));
    let (kind, sizes) = match known {
        Some((kind, size)) => (kind, vec![size]),
        None if info.get(CL_KERNEL_ARG_ADDRESS_QUALIFIER).is_ok() => match kind_by_info(&info) {
            ParameterKind::Value => value(kernel, index, &info.text(CL_KERNEL_ARG_TYPE_NAME)),
            kind => (kind, Vec::new()),
        },
        None => (kind_by_trial(kernel, index), Vec::new()),
    };
    Parameter { kind: kind.into(), sizes, info: Some(info) }
}

fn kind_by_info(info: &Answers) -> ParameterKind {
    let access = info.number(CL_KERNEL_ARG_ACCESS_QUALIFIER) as u32;
    let (address, name) =
        (info.number(CL_KERNEL_ARG_ADDRESS_QUALIFIER) as u32, info.text(CL_KERNEL_ARG_TYPE_NAME));
    match name.as_str() {
        _ if info.number(CL_KERNEL_ARG_TYPE_QUALIFIER) as u32 & CL_KERNEL_ARG_TYPE_PIPE != 0 => {
            ParameterKind::Pipe
        }
        "sampler_t" => ParameterKind::Sampler,
        "queue_t" => ParameterKind::Queue,
        _ if address == CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
        _ if name.ends_with('*') => ParameterKind::Pointer,
        _ if name.starts_with("image")
            && name.ends_with("_t")
            && address != CL_KERNEL_ARG_ADDRESS_PRIVATE =>
        {
            ParameterKind::Image
        }
        _ if (CL_KERNEL_ARG_ACCESS_READ_ONLY..=CL_KERNEL_ARG_ACCESS_READ_WRITE).contains(&access) => {
            ParameterKind::Image
        }
        _ if address == CL_KERNEL_ARG_ADDRESS_PRIVATE => ParameterKind::Value,
        _ => ParameterKind::Pointer,
    }
}

/// Only pointers take a null value, and only local ones take it at any size.
fn kind_by_trial(kernel: &mut Kernel, index: u32) -> ParameterKind {
    if kernel.set_argument(index, &Argument::Null).is_err() {
        ParameterKind::Opaque
    } else if !takes_size(kernel, index, size_of::<cl_mem>())
        && kernel.set_argument(index, &Argument::Local(4)).is_ok()
    {
        ParameterKind::Local
    } else {
        ParameterKind::Pointer
    }
}

fn value(kernel: &mut Kernel, index: u32, type_name: &str) -> (ParameterKind, Vec<u64>) {
    if let Some((scalar, components)) = built_in(type_name) {
        let mut sizes = vec![(scalar * components.next_power_of_two()) as u64];
        // PoCL also takes a three-vector without its padding.
        sizes.extend((components == 3 && takes_size(kernel, index, scalar * 3)).then_some(scalar as u64 * 3));
        return (ParameterKind::Value, sizes);
    }
    // The type is a structure or a typedef, perhaps of a sampler. Some drivers take any size for these.
    let size = [4, 8, 16].into_iter().chain(1..=LARGEST_VALUE).find(|&size| takes_size(kernel, index, size));
    let exact = size.filter(|&size| !takes_size(kernel, index, size + 1));
    (ParameterKind::Opaque, exact.map(|size| size as u64).into_iter().collect())
}

fn takes_size(kernel: &mut Kernel, index: u32, size: usize) -> bool {
    kernel.set_argument(index, &Argument::Data(Bytes::from_static(&ZEROS[..size]))).is_ok()
}

/// The size of a built-in type's scalar, and how many of them it has.
fn built_in(type_name: &str) -> Option<(usize, usize)> {
    let scalar = type_name.trim_end_matches(|c: char| c.is_ascii_digit());
    let components = match &type_name[scalar.len()..] {
        "" => 1,
        components => components.parse().ok().filter(|components| [2, 3, 4, 8, 16].contains(components))?,
    };
    let size = match scalar {
        "char" | "uchar" => 1,
        "short" | "ushort" | "half" => 2,
        "int" | "uint" | "float" => 4,
        "long" | "ulong" | "double" => 8,
        _ => return None,
    };
    Some((size, components))
}
