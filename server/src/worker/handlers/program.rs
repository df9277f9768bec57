//! Programs. Whatever may run a compiler does so on a thread of its own, so that other calls go on.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::v1::build_program::Step;
use telecl_proto::v1::create_program::Origin;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{
    Binaries, BuildProgram, CreateProgram, GetBinaries, Id, ProgramState, Reply, SetSpecializationConstant,
};

use super::context::muted;
use super::mailbox::{Conclusion, Mail};
use super::session_objects::SessionObjects;
use crate::driver::{self, Context, Device};
use crate::worker::engine::Outcome;
use crate::worker::includes::Stage;
use crate::worker::programs::{Function, Program, inspect};
use crate::worker::refusals;

/// Compilers recurse deeply, and expect at least a main thread's stack.
const STACK_BYTES: usize = 64 << 20;

/// The most builds at once.
const COMPILERS: usize = 512;

const ARGUMENT_INFO: &str = "-cl-kernel-arg-info";

/// What a compiler's job leaves: the program if there is one, the driver's result, and what the reply needs.
struct JobResult {
    program: Option<Arc<driver::Program>>,
    result: ClResult,
    binary_status: Vec<i32>,
    stage: Option<Stage>,
    /// The program would have had no argument info, but for the option that the worker has added.
    hides_argument_info: bool,
}

impl JobResult {
    fn new(program: Option<Arc<driver::Program>>, result: ClResult) -> Self {
        Self { program, result, binary_status: Vec::new(), stage: None, hides_argument_info: false }
    }
}

pub fn create_program_now(objects: &mut SessionObjects, command: CreateProgram) -> Outcome {
    let (context, devices) =
        (objects.registry.get::<Arc<Context>>(command.context)?, objects.registry.get_all(&command.devices)?);
    let driver = create(&context, &devices, command.origin, &mut Vec::new())?;
    objects
        .registry
        .insert(command.id, Rc::new(Program { driver, context, functions: Default::default() }))
        .map(|()| None)
}

pub fn create_program(objects: &mut SessionObjects, call: u64, command: CreateProgram) -> ClResult {
    let (id, devices) = (objects.registry.vacant(command.id)?, objects.registry.get_all(&command.devices)?);
    let context = objects.registry.get(command.context)?;
    make(objects, call, id, context, move |context| {
        let mut binary_status = Vec::new();
        let created = create(context, &devices, command.origin, &mut binary_status);
        JobResult { binary_status, ..JobResult::new(created.clone().ok(), created.map(drop)) }
    })
}

pub fn build_program(objects: &mut SessionObjects, call: u64, command: BuildProgram) -> ClResult {
    let BuildProgram { program: id, devices, options, includes, step, has_only_added_options } = command;
    let devices: Vec<Arc<Device>> = objects.registry.get_all(&devices)?;
    let driver_of = |id| objects.registry.get::<Rc<Program>>(id).map(|program| program.driver.clone());
    let headers = match step {
        Some(Step::Link(link)) => {
            let inputs = link.inputs.iter().map(|&id| driver_of(Some(id))).collect::<ClResult<Vec<_>>>()?;
            let (id, context) = (objects.registry.vacant(id)?, objects.registry.get(link.context)?);
            return make(objects, call, id, context, move |context| {
                let (program, result) = driver::Program::link(context, &devices, options.as_deref(), &inputs);
                JobResult::new(program.map(Arc::new), result)
            });
        }
        Some(Step::Compile(compile)) => Some(
            compile
                .headers
                .into_iter()
                .map(|header| Ok((header.name, driver_of(header.program)?)))
                .collect::<ClResult<Vec<_>>>()?,
        ),
        None => None,
    };
    let program: Rc<Program> = objects.registry.get(id)?;
    // A driver does not rebuild a program that has kernels.
    program.functions.take();
    let driver = program.driver.clone();
    make(objects, call, id.ok_or(CL_INVALID_PROGRAM)?, program.context.clone(), move |context| {
        let hides_argument_info =
            !has_only_added_options && withholds_argument_info(context, options.as_deref());
        let staged = includes.as_ref().map(Stage::new).transpose().map_err(|error| {
            refusals::explain_failed_staging(&error);
            CL_OUT_OF_RESOURCES
        });
        let result = staged.as_ref().map_err(|&code| code).and_then(|stage| {
            let options = full_options(context, stage.as_ref(), options);
            match &headers {
                Some(headers) => driver.compile(&devices, options.as_deref(), headers),
                None => driver.build(&devices, options.as_deref()),
            }
        });
        JobResult {
            stage: staged.ok().flatten(),
            hides_argument_info,
            ..JobResult::new(Some(driver), result)
        }
    })
}

pub fn get_binaries(objects: &mut SessionObjects, call: u64, command: GetBinaries) -> ClResult {
    let driver = objects.registry.get::<Rc<Program>>(command.program)?.driver.clone();
    in_background(objects, move || {
        let binaries =
            driver.binaries().map(|all| Binaries { binaries: all.into_iter().map(Bytes::from).collect() });
        let code = binaries.as_ref().err().copied().unwrap_or(0);
        Box::new(move |_| Reply { call, code, value: binaries.ok().map(Value::Binaries) })
    })
}

pub fn specialize(objects: &mut SessionObjects, command: SetSpecializationConstant) -> Outcome {
    let program: Rc<Program> = objects.registry.get(command.program)?;
    program.driver.specialize(program.context.device(), command.constant, &command.value).map(|()| None)
}

/// Runs `job` in the background, then registers the program that it leaves and replies with its state.
fn make(
    objects: &mut SessionObjects,
    call: u64,
    id: Id,
    context: Arc<Context>,
    job: impl FnOnce(&Context) -> JobResult + Send + 'static,
) -> ClResult {
    in_background(objects, move || {
        let JobResult { program, result, binary_status, stage, hides_argument_info } = job(&context);
        if result.is_err() {
            refusals::explain_failed_build();
        }
        let mut state = ProgramState { binary_status, ..ProgramState::default() };
        let functions =
            program.as_ref().map(|program| muted(|| describe(program, &context, stage.as_ref(), &mut state)));
        let parameters = state.kernels.iter_mut().flat_map(|kernel| &mut kernel.parameters);
        parameters.filter(|_| hides_argument_info).for_each(|parameter| parameter.info = None);
        Box::new(move |registry| {
            if let Some((driver, functions)) = program.zip(functions) {
                let functions = functions.into_iter().map(Rc::new).collect::<Vec<_>>().into();
                registry.remove(id);
                state.exists =
                    registry.insert(Some(id), Rc::new(Program { driver, context, functions })).is_ok();
            }
            Reply { call, code: result.err().unwrap_or(0), value: Some(Value::Program(state)) }
        })
    })
}

fn in_background(
    objects: &mut SessionObjects,
    job: impl FnOnce() -> Conclusion + Send + 'static,
) -> ClResult {
    refusals::within_limit(objects.compilers + 1, COMPILERS, "builds at once")?;
    let (mailbox, timing) =
        (objects.mailbox.clone(), objects.timer.as_ref().map(|timer| timer.time("a build")));
    let builder = std::thread::Builder::new().name("compiler".into()).stack_size(STACK_BYTES);
    let spawned = builder.spawn(move || {
        mailbox.post(Mail::CompilerFinished(job()));
        drop(timing);
    });
    spawned.map(|_| objects.compilers += 1).map_err(|_| CL_OUT_OF_HOST_MEMORY)
}

fn create(
    context: &Context,
    devices: &[Arc<Device>],
    origin: Option<Origin>,
    status: &mut Vec<i32>,
) -> ClResult<Arc<driver::Program>> {
    match origin.ok_or(CL_INVALID_VALUE)? {
        Origin::Source(source) => driver::Program::from_source(context, &source),
        Origin::Il(il) => driver::Program::from_il(context, &il),
        Origin::Binaries(given) => driver::Program::from_binaries(context, devices, &given.binaries, status),
        Origin::BuiltInKernels(names) => driver::Program::from_built_in(context, devices, &names),
    }
    .map(Arc::new)
}

/// Whether the driver would have had no argument info after a build with the program's own options.
fn withholds_argument_info(context: &Context, options: Option<&[u8]>) -> bool {
    context.device().quirks.withholds_argument_info
        && options.is_some_and(|options| !String::from_utf8_lossy(options).contains(ARGUMENT_INFO))
}

/// Adds the worker's own options. They go first, where a last option of the program's that lacks its value cannot
/// take one of them for it.
fn full_options(context: &Context, stage: Option<&Stage>, options: Option<Bytes>) -> Option<Vec<u8>> {
    // Argument info tells the parameters' kinds, unless the binary does.
    let argument_info = if context.device().quirks.parameters_are_in_ptx {
        String::new()
    } else {
        format!("{ARGUMENT_INFO} ")
    };
    let ours = format!("{argument_info}{}", stage.map(Stage::options).unwrap_or_default());
    (options.is_some() || !ours.is_empty()).then(|| [ours.as_bytes(), &options.unwrap_or_default()].concat())
}

/// Fills in all that a client may ask about a program, and returns its functions.
fn describe(
    program: &Arc<driver::Program>,
    context: &Context,
    stage: Option<&Stage>,
    state: &mut ProgramState,
) -> Vec<Function> {
    let functions = inspect(program, context, state);
    for info in state.builds.iter_mut().flat_map(|build| &mut build.info) {
        if let (Some(stage), Ok(log)) = (stage, info.get(CL_PROGRAM_BUILD_LOG)) {
            info.set(CL_PROGRAM_BUILD_LOG, stage.restore_paths(&log));
        }
    }
    functions
}
