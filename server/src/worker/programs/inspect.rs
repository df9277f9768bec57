//! Asks the driver all that a client may want to know of a program, as far as the program's state allows.
//!
//! The program did not make these calls, so none may do harm. The specification gives an error for asking about
//! kernels where there is no executable, but ROCm, Rusticl and both of Intel's runtimes crash in some such state.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::answers::{number, until_nul};
use telecl_proto::v1::{Answers, BuildState, KernelDescription, ProgramState};
use telecl_proto::{ClResult, ensure, queries};

use super::function::Function;
use super::{ptx, signature};
use crate::driver::{Context, Device, Kernel, Program};

/// One of a program's devices.
struct Build {
    device: Arc<Device>,
    is_executable: bool,
}

/// Fills in the program's info, builds and kernels, and returns its functions.
pub fn inspect(program: &Arc<Program>, context: &Context, state: &mut ProgramState) -> Vec<Function> {
    let mut builds = Vec::new();
    for (place, device) in program.devices_among(&context.devices).unwrap_or_default() {
        let info = Answers::collect(queries::BUILD, |name| {
            device.knows_query(name).and_then(|()| program.build_info(&device, name))
        });
        builds.push(Build { device, is_executable: program.is_executable(&info) });
        state.builds.push(BuildState { device: place.map(|place| place as u32), info: Some(info) });
    }
    let driver = context.device();
    let has_executable =
        ensure(builds.iter().any(|build| build.is_executable), CL_INVALID_PROGRAM_EXECUTABLE);
    let ptx = has_executable.map(|()| ptx_of(program, driver)).unwrap_or_default();
    let signatures = ptx::signatures(&ptx);
    let names = match ptx::names_if_too_long(&signatures) {
        Some(names) => Some(names.into_iter().map(String::from).collect()),
        None => names_if_unlisted(program, context, &builds).or_else(|| {
            // NVIDIA's driver crashes if it is asked to list the kernels of a program that has none.
            let count = has_executable.and(driver.knows_query(CL_PROGRAM_NUM_KERNELS));
            let count = count.and_then(|()| program.info(CL_PROGRAM_NUM_KERNELS));
            count.is_ok_and(|count| number(&count) == 0).then(Vec::new)
        }),
    };
    let info = Answers::collect(queries::PROGRAM, |name| {
        driver.knows_query(name).and(has_executable)?;
        match (name, &names) {
            (CL_PROGRAM_NUM_KERNELS, Some(names)) => Ok(names.len().to_le_bytes().into()),
            (CL_PROGRAM_KERNEL_NAMES, Some(names)) => Ok((names.join(";") + "\0").into()),
            _ => program.info(name),
        }
    });
    let is_partial = builds.iter().any(|build| !build.is_executable);
    let goes_by_name =
        driver.quirks.lists_broken_kernels || (is_partial && driver.quirks.lists_only_whole_builds);
    let kernels = match &names {
        _ if info.get(CL_PROGRAM_NUM_KERNELS) == Err(CL_INVALID_PROGRAM_EXECUTABLE) => {
            Err(CL_INVALID_PROGRAM_EXECUTABLE)
        }
        Some(names) => names.iter().map(|name| Kernel::new(program, name.as_bytes())).collect(),
        None if goes_by_name => info.get(CL_PROGRAM_KERNEL_NAMES).map(|names| {
            split(&names).iter().filter_map(|name| Kernel::new(program, name.as_bytes()).ok()).collect()
        }),
        None => Kernel::all(program),
    };
    state.info = Some(info);
    let described = kernels.and_then(|kernels| {
        kernels.into_iter().map(|kernel| describe(program, &builds, kernel, &signatures)).collect()
    });
    state.kernels_code = described.as_ref().err().copied().unwrap_or(CL_SUCCESS);
    let (mut functions, descriptions): (Vec<Function>, _) = described.unwrap_or_default();
    // A second program would have variables of its own.
    if driver.quirks.limits_printf_calls && !ptx::has_variables(&ptx) {
        let printing = ptx::printing_kernels(&ptx);
        functions.iter_mut().for_each(|function| function.slice_if_among(&printing));
    }
    state.kernels = descriptions;
    functions
}

fn ptx_of(program: &Program, driver: &Device) -> String {
    let binaries = driver.quirks.parameters_are_in_ptx.then(|| program.binaries()).and_then(Result::ok);
    binaries.iter().flatten().map(|binary| String::from_utf8_lossy(binary)).collect()
}

/// The kernels' names where the driver would list none, from a copy of the program for one device alone.
fn names_if_unlisted(program: &Program, context: &Context, builds: &[Build]) -> Option<Vec<String>> {
    let place = builds.iter().position(|build| build.is_executable)?;
    if place == 0 || !context.device().quirks.lists_first_devices_kernels {
        return None;
    }
    let (device, binary) = ([builds[place].device.clone()], program.binaries().ok()?.into_iter().nth(place)?);
    let copy = Program::from_binaries(context, &device, &[binary.into()], &mut Vec::new()).ok()?;
    copy.build(&device, None).ok()?;
    copy.info(CL_PROGRAM_KERNEL_NAMES).ok().map(|names| split(&names))
}

fn split(names: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(until_nul(names)).split_terminator(';').map(String::from).collect()
}

fn describe(
    program: &Arc<Program>,
    builds: &[Build],
    mut kernel: Kernel,
    signatures: &ptx::Signatures,
) -> ClResult<(Function, KernelDescription)> {
    let info = Answers::collect(queries::KERNEL, |name| kernel.info(name));
    let name = bytes::Bytes::copy_from_slice(until_nul(&info.get(CL_KERNEL_FUNCTION_NAME)?));
    // This comes before any argument is tried, since local ones count towards the local memory.
    let for_device = |build: &Build| {
        Answers::collect(queries::WORK_GROUP, |name| {
            ensure(build.is_executable, CL_INVALID_PROGRAM_EXECUTABLE)?;
            kernel.work_group_info(&build.device, name)
        })
    };
    let work_group_info = builds.iter().map(for_device).collect();
    let count = info.number(CL_KERNEL_NUM_ARGS) as usize;
    let known = signatures.get(&info.text(CL_KERNEL_FUNCTION_NAME)).filter(|known| known.len() >= count);
    let parameters: Vec<_> = (0..count)
        .map(|index| signature::parameter(&mut kernel, index as u32, known.map(|known| known[index])))
        .collect();
    let devices = builds.iter().filter(|build| build.is_executable).map(|build| build.device.clone());
    let function =
        Function::new(program.clone(), name.clone(), parameters.clone(), devices.collect(), kernel);
    Ok((function, KernelDescription { name, info: Some(info), parameters, work_group_info }))
}
