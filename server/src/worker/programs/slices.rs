//! A replayed kernel that prints, on a driver that keeps too few `printf` calls for each launch.
//!
//! The launch is made [`SLICES`] times with all of its work sizes, and each time only one share of its work-groups runs.
//! So each work-item gets the same ids as ever, and the driver empties its buffer between the shares.

use bytes::Bytes;
use telecl_proto::ClResult;

use crate::driver::{Context, Program};

/// An H200 then has room for the 1 MiB that it reports, in calls that print four bytes each.
pub const SLICES: u32 = 8;

/// Builds a copy of the program in which the kernel takes the number of a slice as one more argument.
pub fn build(program: &Program, context: &Context, kernel: &[u8]) -> ClResult<Program> {
    let kernel = String::from_utf8_lossy(kernel);
    let rewrite = |((_, device), binary): (_, Vec<u8>)| {
        Some((device, Bytes::from(with_slices(&String::from_utf8_lossy(&binary), &kernel)?)))
    };
    let all = program.devices_among(&context.devices)?.into_iter().zip(program.binaries()?);
    let (devices, binaries): (Vec<_>, Vec<_>) = all.filter_map(rewrite).unzip();
    let sliced = Program::from_binaries(context, &devices, &binaries, &mut Vec::new())?;
    sliced.build(&devices, None).map(|()| sliced)
}

fn with_slices(ptx: &str, kernel: &str) -> Option<String> {
    let (before, rest) = ptx.split_once(&format!(".entry {kernel}("))?;
    let (parameters, rest) = rest.split_once(')')?;
    let (directives, body) = rest.split_once('{')?;
    let comma = if parameters.trim().is_empty() { "" } else { "," };
    let add_axis = |axis| {
        format!(
            "cvt.u64.u32 side, %nctaid.{axis}; cvt.u64.u32 at, %ctaid.{axis};
            mad.lo.u64 index, index, side, at; mul.lo.u64 count, count, side;\n"
        )
    };
    let axes = ["z", "y", "x"].map(add_axis).concat();
    Some(format!(
        "{before}.entry {kernel}({parameters}{comma} .param .u32 telecl_slice){directives}{{ {{
        .reg .u64 index, count, side, at; .reg .pred is_other;
        mov.u64 index, 0; mov.u64 count, 1;
        {axes}
        mul.lo.u64 index, index, {SLICES}; div.u64 index, index, count;
        ld.param.u32 at, [telecl_slice]; setp.ne.u64 is_other, index, at;
        @is_other ret;
        }}{body}"
    ))
}
