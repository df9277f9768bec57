//! Programs. Whatever may run a compiler does so on a thread of its own, so that other calls go on.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::compressed::compress_binaries;
use telecl_proto::v1::build_program::Step;
use telecl_proto::v1::create_program::Origin;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{
    Binaries, BuildProgram, CreateProgram, GetBinaries, Id, OrderKernels, ProgramState, Reply,
    SetSpecializationConstant,
};

use super::context::muted;
use super::mailbox::Mail;
use super::session_objects::SessionObjects;
use crate::driver::{self, Context, Device};
use crate::worker::engine::Outcome;
use crate::worker::includes::Stage;
use crate::worker::objects::Registry;
use crate::worker::programs::{Function, Program, inspect};
use crate::worker::refusals;

const ARGUMENT_INFO: &str = "-cl-kernel-arg-info";

/// What a compiler's job leaves: the program if there is one, the driver's result, and what the reply needs.
pub(super) struct JobResult {
    program: Option<Arc<driver::Program>>,
    result: ClResult,
    binary_status: Vec<i32>,
    stage: Option<Stage>,
    /// The program would have had no argument info, but for the option that the worker has added.
    hides_argument_info: bool,
}

/// A job's program as the driver describes it.
pub(super) struct Described {
    pub program: Option<(Arc<driver::Program>, Vec<Function>)>,
    pub result: ClResult,
    pub state: ProgramState,
}

/// Work that may run a compiler. It has looked up all that it needs of the session's objects.
pub(super) type Job = Box<dyn FnOnce(&Context) -> JobResult + Send>;

impl JobResult {
    fn new(program: Option<Arc<driver::Program>>, result: ClResult) -> Self {
        Self { program, result, binary_status: Vec::new(), stage: None, hides_argument_info: false }
    }

    /// Asks the driver about the program, which belongs on the job's own thread.
    pub fn describe(self, context: &Context) -> Described {
        let Self { program, result, binary_status, stage, hides_argument_info } = self;
        if result.is_err() {
            refusals::explain_failed_build();
        }
        let mut state = ProgramState { binary_status, ..ProgramState::default() };
        let functions =
            program.as_ref().map(|program| muted(|| describe(program, context, stage.as_ref(), &mut state)));
        let parameters = state.kernels.iter_mut().flat_map(|kernel| &mut kernel.parameters);
        parameters.filter(|_| hides_argument_info).for_each(|parameter| parameter.info = None);
        Described { program: program.zip(functions), result, state }
    }
}

pub fn create_program_now(objects: &mut SessionObjects, command: CreateProgram) -> Outcome {
    let (context, devices) =
        (objects.registry.get::<Arc<Context>>(command.context)?, objects.registry.get_all(&command.devices)?);
    let driver = create(&context, &devices, command.origin, &mut Vec::new())?;
    objects.registry.insert(command.id, Program::new(driver, context, Vec::new())).map(|()| None)
}

pub fn create_program(objects: &mut SessionObjects, call: u64, command: CreateProgram) -> ClResult {
    let (id, context) = (objects.registry.vacant(command.id)?, objects.registry.get(command.context)?);
    let job = creating(&objects.registry, command)?;
    make(objects, call, id, context, job)
}

pub(super) fn creating(registry: &Registry, command: CreateProgram) -> ClResult<Job> {
    let devices = registry.get_all(&command.devices)?;
    Ok(Box::new(move |context| {
        let mut binary_status = Vec::new();
        let created = create(context, &devices, command.origin, &mut binary_status);
        JobResult { binary_status, ..JobResult::new(created.clone().ok(), created.map(drop)) }
    }))
}

pub fn build_program(objects: &mut SessionObjects, call: u64, command: BuildProgram) -> ClResult {
    let (id, registry) = (command.program, &objects.registry);
    let Some(Step::Link(link)) = &command.step else {
        let program: Rc<Program> = registry.get(id)?;
        let job = building(registry, &program, command)?;
        return make(objects, call, id.ok_or(CL_INVALID_PROGRAM)?, program.context.clone(), job);
    };
    let devices: Vec<Arc<Device>> = registry.get_all(&command.devices)?;
    let inputs = link.inputs.iter().map(|&id| driver_of(registry, Some(id))).collect::<ClResult<Vec<_>>>()?;
    let (id, context) = (registry.vacant(id)?, registry.get(link.context)?);
    let job = move |context: &Context| {
        let (program, result) = driver::Program::link(context, &devices, command.options.as_deref(), &inputs);
        JobResult::new(program.map(Arc::new), result)
    };
    make(objects, call, id, context, Box::new(job))
}

/// The job that builds or compiles a program.
pub(super) fn building(registry: &Registry, program: &Program, command: BuildProgram) -> ClResult<Job> {
    let BuildProgram { devices, options, includes, step, has_only_added_options, .. } = command;
    let devices: Vec<Arc<Device>> = registry.get_all(&devices)?;
    let headers = match step {
        Some(Step::Link(_)) => return Err(CL_INVALID_OPERATION),
        Some(Step::Compile(compile)) => Some(
            compile
                .headers
                .into_iter()
                .map(|header| Ok((header.name, driver_of(registry, header.program)?)))
                .collect::<ClResult<Vec<_>>>()?,
        ),
        None => None,
    };
    // A driver does not rebuild a program that has kernels.
    program.functions.take();
    let driver = program.driver.clone();
    Ok(Box::new(move |context| {
        let Some(driver) = driver.get().cloned() else {
            return JobResult::new(None, Err(CL_INVALID_PROGRAM));
        };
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
    }))
}

pub fn get_binaries(objects: &mut SessionObjects, call: u64, command: GetBinaries) -> ClResult {
    let driver = driver_of(&objects.registry, command.program)?;
    objects.compilers.run(None, move || {
        let binaries =
            driver.binaries().map(|all| Binaries { binaries: all.into_iter().map(Bytes::from).collect() });
        let code = binaries.as_ref().err().copied().unwrap_or(0);
        let value =
            binaries.ok().map(if command.takes_compressed { compress_binaries } else { Value::Binaries });
        Mail::CompilerFinished(Box::new(move |_| Reply { call, code, value }))
    })
}

pub fn specialize(objects: &mut SessionObjects, command: SetSpecializationConstant) -> Outcome {
    let program: Rc<Program> = objects.registry.get(command.program)?;
    program.driver()?.specialize(program.context.device(), command.constant, &command.value).map(|()| None)
}

pub fn order_kernels(objects: &mut SessionObjects, command: OrderKernels) -> Outcome {
    objects.registry.get::<Rc<Program>>(command.program)?.order_kernels(&command.names).map(|()| None)
}

fn driver_of(registry: &Registry, id: Option<Id>) -> ClResult<Arc<driver::Program>> {
    registry.get::<Rc<Program>>(id)?.driver()
}

/// Runs `job` in the background, then registers the program that it leaves and replies with its state.
fn make(objects: &mut SessionObjects, call: u64, id: Id, context: Arc<Context>, job: Job) -> ClResult {
    objects.compilers.run(None, move || {
        let Described { program, result, mut state } = job(&context).describe(&context);
        Mail::CompilerFinished(Box::new(move |registry| {
            if let Some((driver, functions)) = program {
                registry.remove(id);
                state.exists = registry.insert(Some(id), Program::new(driver, context, functions)).is_ok();
            }
            Reply { call, code: result.err().unwrap_or(0), value: Some(Value::Program(state)) }
        }))
    })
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
