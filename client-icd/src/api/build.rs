//! Building, compiling and linking. Each call waits for the driver even if it has a callback, which the specification
//! allows. The exception is a program's first build, if the same one has succeeded before.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use opencl_sys::*;
use prost::Message;
use telecl_proto::prediction::Hasher;
use telecl_proto::v1::build_program::Step;
use telecl_proto::v1::{BuildProgram, BuildState, Compile, EmbeddedHeader, Link};
use telecl_proto::{ClResult, ensure};

use super::device::ids;
use super::program::{Update, update, with_devices};
use crate::includes::Names;
use crate::objects::{Context, Device, Object, Origin, Part, Program, on_each};
use crate::{guest, includes};

/// The arguments that building, compiling and linking share. An empty list of devices means all of them.
pub struct Request {
    pub devices: Vec<Arc<Device>>,
    pub options: Option<Bytes>,
}

impl Request {
    fn remember_options(&self, part: &Part) {
        let devices = if self.devices.is_empty() { part.devices.clone() } else { part.own(&self.devices) };
        let options = self.options.clone().unwrap_or_default();
        part.state.lock().options.extend(devices.iter().map(|device| (device.handle().id, options.to_vec())));
    }
}

/// Whether the compiler ran, which is when a callback is due.
pub fn has_run(result: ClResult) -> bool {
    matches!(
        result,
        Ok(()) | Err(CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE)
    )
}

/// Builds a program or, if `headers` is given, only compiles it.
pub fn build(
    program: &Arc<Program>,
    request: Request,
    headers: Option<Vec<(Bytes, Arc<Program>)>>,
) -> ClResult {
    ensure(request.devices.iter().all(|device| program.has_device(device)), CL_INVALID_DEVICE)?;
    ensure(program.kernels.load(SeqCst) == 0, CL_INVALID_OPERATION)?;
    ensure(!program.is_building.swap(true, SeqCst), CL_INVALID_OPERATION)?;
    let parts = program.live_parts(&request.devices);
    let result = command(program, &request, headers).and_then(|(command, names)| {
        let built = on_each(&parts, |part| {
            let devices = part.own(&request.devices);
            let command = BuildProgram { devices: ids(&devices), ..command.clone() };
            let entry = part.site.session.prediction_entry(|| hash(program, part, &devices, &command));
            part.state.lock().has_history = true;
            update(part, Update::Build(command), entry, |build| restore_log(part, &devices, &names, build)).0
        });
        built.into_iter().collect()
    });
    parts.iter().for_each(|part| request.remember_options(part));
    program.is_building.store(false, SeqCst);
    result
}

/// Hashes all that the outcome of a build for these devices depends on, if it is one that can be predicted.
fn hash(program: &Program, part: &Part, devices: &[Arc<Device>], command: &BuildProgram) -> Option<Hasher> {
    let (site, state) = (&part.site, part.state.lock());
    let (is_first_build, created_as) = (command.step.is_none() && !state.has_history, state.created_as);
    drop(state);
    let hasher = match &program.origin {
        _ if !is_first_build => return None,
        Origin::Source(source) => site.hasher("build from source")?.with(source),
        _ => site.hasher("build")?.with(created_as?),
    };
    let without_ids = BuildProgram { program: None, devices: Vec::new(), ..command.clone() };
    Some(with_devices(hasher, site, devices).with(without_ids.encode_to_vec()))
}

/// Makes the build's command without its devices, and the table that leads from the names of the headers on the server back to the
/// client's.
fn command(
    program: &Arc<Program>,
    request: &Request,
    headers: Option<Vec<(Bytes, Arc<Program>)>>,
) -> ClResult<(BuildProgram, Names)> {
    let mut command = BuildProgram { program: program.id(), ..Default::default() };
    let (is_compile, mut embedded, mut others) = (headers.is_some(), Vec::new(), Vec::new());
    for (name, header) in headers.into_iter().flatten() {
        match &header.origin {
            // The header is sent like a file, since the names in its own `#include` lines have to be replaced too.
            Origin::Source(text) => embedded.push((name, text.clone())),
            _ => {
                header.await_confirmation()?;
                others.push(EmbeddedHeader { name, program: header.id() });
            }
        }
    }
    command.step = is_compile.then_some(Step::Compile(Compile { headers: others }));
    let build = includes::Build {
        source: if let Origin::Source(source) = &program.origin { source.clone() } else { Bytes::new() },
        embedded: &embedded,
        options: request.options.as_deref().unwrap_or_default(),
        dialect: program.devices.first().and_then(|device| device.platform.dialect.as_ref()),
        current: Path::new("."),
    };
    let prepared = guest::on_large_stack(|| includes::prepare(build)).map_err(|error| {
        guest::warn(error);
        CL_OUT_OF_HOST_MEMORY
    })?;
    command.has_only_added_options = request.options.is_none() && !prepared.options.is_empty();
    command.options =
        (request.options.is_some() || command.has_only_added_options).then(|| prepared.options.into());
    command.includes = prepared.includes;
    Ok((command, prepared.names))
}

/// Puts the client's own file names back into a build log. A device that this build left out keeps the log of its
/// earlier build.
fn restore_log(part: &Part, devices: &[Arc<Device>], names: &Names, build: &mut BuildState) {
    let device = build.device.and_then(|place| part.site.devices.get(place as usize));
    let is_left_out = |device: &&Arc<Device>| {
        !devices.is_empty() && !devices.iter().any(|built| Program::share_builds(built, device))
    };
    let earlier = part.built().zip(device.filter(is_left_out)).and_then(|(built, device)| {
        built.builds[built.index_of(&part.site, device)?].info.as_ref()?.get(CL_PROGRAM_BUILD_LOG).ok()
    });
    if let Some(info) = &mut build.info
        && let Ok(log) = info.get(CL_PROGRAM_BUILD_LOG)
        && !log.is_empty()
    {
        info.set(CL_PROGRAM_BUILD_LOG, earlier.unwrap_or_else(|| names.restore(&log).into()));
    }
}

/// A link that fails may still give a program, which holds the log.
pub fn link(
    context: Arc<Context>,
    request: Request,
    inputs: &[Arc<Program>],
) -> (Option<Arc<Program>>, ClResult) {
    let checked = request.devices.iter().try_for_each(|device| context.check_device(device));
    if let Err(code) = checked.and_then(|()| inputs.iter().try_for_each(|input| input.await_confirmation())) {
        return (None, Err(code));
    }
    let devices = if request.devices.is_empty() { &context.devices } else { &request.devices };
    let program = Program::new(context.clone(), devices.clone(), Origin::Link);
    let link = Link { context: context.id(), inputs: inputs.iter().filter_map(|input| input.id()).collect() };
    let command = BuildProgram {
        program: program.id(),
        options: request.options.clone(),
        step: Some(Step::Link(link)),
        ..Default::default()
    };
    // As for a device, no link is made on a server for which none of the inputs has been compiled.
    let has_input = |part: &&Part| {
        inputs.iter().any(|input| input.part_for(&part.devices[0]).and_then(Part::built).is_some())
    };
    let (with_inputs, without): (Vec<_>, Vec<_>) = program.live_parts(&[]).into_iter().partition(has_input);
    let linked = on_each(if with_inputs.is_empty() { &without } else { &with_inputs }, |part| {
        let command = BuildProgram { devices: ids(&part.own(&request.devices)), ..command.clone() };
        request.remember_options(part);
        update(part, Update::Build(command), None, |_| ()).0
    });
    let exists = program.parts.iter().any(|part| part.built().is_some());
    (exists.then_some(program), linked.into_iter().collect())
}
