//! Building, compiling and linking. Each waits for the driver, even with a callback, as drivers may.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::v1::build_program::Step;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{BuildProgram, Compile, EmbeddedHeader, Id, Link, create_program};
use telecl_proto::{ClResult, ensure};

use super::program::{creation, update};
use crate::objects::{Context, Device, Object, Origin, Program};
use crate::{guest, includes};

/// What the three calls share. No devices means all.
pub struct Request {
    pub devices: Vec<Arc<Device>>,
    pub options: Option<Bytes>,
}

impl Request {
    fn device_ids(&self) -> Vec<Id> {
        self.devices.iter().filter_map(|device| device.id()).collect()
    }

    fn remember_options(&self, program: &Program) {
        let devices = if self.devices.is_empty() { &program.devices } else { &self.devices };
        let options = self.options.clone().unwrap_or_default();
        program
            .state
            .lock()
            .options
            .extend(devices.iter().map(|device| (device.handle().id, options.to_vec())));
    }
}

/// Whether the compiler ran, which is when a callback is due.
pub fn has_run(result: ClResult) -> bool {
    matches!(
        result,
        Ok(()) | Err(CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE)
    )
}

/// With `headers` it only compiles.
pub fn build(
    program: &Arc<Program>,
    request: Request,
    headers: Option<Vec<(Bytes, Arc<Program>)>>,
) -> ClResult {
    ensure(request.devices.iter().all(|device| program.has_device(device)), CL_INVALID_DEVICE)?;
    ensure(program.kernels.load(SeqCst) == 0, CL_INVALID_OPERATION)?;
    ensure(!std::mem::replace(&mut program.state.lock().is_building, true), CL_INVALID_OPERATION)?;
    let result = command(program, &request, headers)
        .and_then(|command| update(program, Body::BuildProgram(command)).0);
    request.remember_options(program);
    program.state.lock().is_building = false;
    result
}

fn command(
    program: &Arc<Program>,
    request: &Request,
    headers: Option<Vec<(Bytes, Arc<Program>)>>,
) -> ClResult<BuildProgram> {
    let all = [program].into_iter().chain(headers.iter().flatten().map(|(_, header)| header));
    let (programs, sources): (Vec<_>, Vec<_>) = all
        .filter_map(|program| {
            if let Origin::Source(source) = &program.origin { Some((program, source.clone())) } else { None }
        })
        .unzip();
    let current = std::env::current_dir().ok();
    let prepared =
        includes::prepare(&sources, request.options.as_deref().unwrap_or_default(), current.as_deref())
            .map_err(|error| {
                guest::warn(error);
                CL_OUT_OF_HOST_MEMORY
            })?;
    for ((program, original), source) in programs.into_iter().zip(sources).zip(prepared.sources) {
        replace_source(program, &original, source)?;
    }
    let header = |(name, header): (Bytes, Arc<Program>)| EmbeddedHeader { name, program: header.id() };
    Ok(BuildProgram {
        program: program.id(),
        devices: request.device_ids(),
        options: request.options.as_ref().map(|_| prepared.options.into()),
        includes: prepared.includes,
        step: headers
            .map(|headers| Step::Compile(Compile { headers: headers.into_iter().map(header).collect() })),
    })
}

/// Makes the program anew on the server if the text that it has there is not this one.
fn replace_source(program: &Program, original: &Bytes, source: Bytes) -> ClResult {
    let previous = program.state.lock().rewritten.replace(source.clone());
    if previous.as_ref().unwrap_or(original) == &source {
        return Ok(());
    }
    program.context.session.release(program.handle().id);
    program.context.session.post(creation(program, create_program::Origin::Source(source)))
}

/// A link that fails may still give a program, which holds the log.
pub fn link(
    context: Arc<Context>,
    request: Request,
    inputs: &[Arc<Program>],
) -> (Option<Arc<Program>>, ClResult) {
    if let Err(code) = request.devices.iter().try_for_each(|device| context.check_device(device)) {
        return (None, Err(code));
    }
    let devices = if request.devices.is_empty() { &context.devices } else { &request.devices };
    let program = Program::new(context.clone(), devices.clone(), Origin::Link);
    let link = Link { context: context.id(), inputs: inputs.iter().filter_map(|input| input.id()).collect() };
    let command = BuildProgram {
        program: program.id(),
        devices: request.device_ids(),
        options: request.options.clone(),
        includes: None,
        step: Some(Step::Link(link)),
    };
    let (result, _) = update(&program, Body::BuildProgram(command));
    request.remember_options(&program);
    (program.built().map(|_| program), result)
}
