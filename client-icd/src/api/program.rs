//! Making programs, and asking about them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::compressed::expand_binaries;
use telecl_proto::link::lane::Speed;
use telecl_proto::prediction::Hasher;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::create_program::Origin as Wire;
use telecl_proto::v1::predicted::Command;
use telecl_proto::v1::{
    Binaries, BuildProgram, BuildState, CreateProgram, GetBinaries, ProgramState, SetSpecializationConstant,
    reply,
};
use telecl_proto::{ClResult, check, ensure};

use super::{Info, info};
use crate::includes;
use crate::objects::{Built, Context, Device, Object, Origin, Part, Program, Site, on_each};
use crate::predictions::Entry;
use crate::session::{LOST, OnFinish, Prediction, Session};

fn creation(program: &Program, part: &Part, origin: Wire) -> CreateProgram {
    let devices = super::device::ids(&part.devices);
    CreateProgram { id: program.id(), context: program.context.id(), devices, origin: Some(origin) }
}

/// Adds the places of these devices on their site to the hash of a command.
pub(super) fn with_devices(hasher: Hasher, site: &Site, devices: &[Arc<Device>]) -> Hasher {
    hasher.with_all(devices.iter().filter_map(|device| site.place_of(device)).map(u32::to_le_bytes))
}

/// Creates a program whose state only the driver knows. Also returns the status of each binary.
fn create(program: &Program, part: &Part, origin: Wire) -> (ClResult, Vec<i32>) {
    let site = &part.site;
    let entry = site.session.prediction_entry(|| {
        let hasher = match &origin {
            Wire::Binaries(all) => site.hasher("binaries")?.with_all(&all.binaries),
            Wire::Il(il) => site.hasher("IL")?.with(il),
            Wire::Source(_) | Wire::BuiltInKernels(_) => return None,
        };
        Some(with_devices(hasher, site, &part.devices))
    });
    part.state.lock().created_as = entry.as_ref().map(|entry| entry.key);
    update(part, Update::Create(creation(program, part, origin)), entry, |_| ())
}

/// The same on all of its servers.
fn create_everywhere(program: Arc<Program>, origin: Wire) -> ClResult<Arc<Program>> {
    let made = on_each(&program.live_parts(&[]), |part| create(&program, part, origin.clone()).0);
    made.into_iter().collect::<ClResult>().map(|()| program)
}

/// A command whose reply is the program's state.
pub(super) enum Update {
    Create(CreateProgram),
    Build(BuildProgram),
}

/// Sends the command and stores the program's new state, after `edit` has changed each device's build. If `entry`
/// holds that state from an earlier run, this does not wait. Also returns the status of each binary.
pub(super) fn update(
    part: &Part,
    command: Update,
    entry: Option<Arc<Entry>>,
    edit: impl FnMut(&mut BuildState),
) -> (ClResult, Vec<i32>) {
    let session = &part.site.session;
    let known = entry.clone().and_then(|entry| Some((entry.read()?, entry)));
    if let Some(earlier) = part.built().filter(|built| known.is_none() || !built.can_be_followed(&part.site))
    {
        // If that prediction was wrong, this command gets an answer of its own.
        let _ = earlier.await_confirmation();
    }
    let outcome = match known {
        Some(((state, launches), entry)) => predict(session, command, entry, &state)
            .map(|prediction| (Ok(()), state, Some((prediction, launches)))),
        None => ask(session, command).map(|(result, state)| {
            entry.iter().filter(|_| result.is_ok() && state.exists).for_each(|entry| entry.write(&state));
            (result, state, None)
        }),
    };
    let (result, mut state, predicted) = match outcome {
        Ok(outcome) => outcome,
        Err(code) => return (Err(code), Vec::new()),
    };
    let binary_status = std::mem::take(&mut state.binary_status);
    if state.exists {
        state.builds.iter_mut().for_each(edit);
        let built = Built::new(state, entry, predicted);
        // The state that it replaces is dropped after the lock.
        let _replaced = part.state.lock().built.replace(built);
    }
    (result, binary_status)
}

fn predict(
    session: &Arc<Session>,
    command: Update,
    entry: Arc<Entry>,
    state: &ProgramState,
) -> ClResult<Prediction> {
    let command = match command {
        Update::Create(command) => Command::CreateProgram(command),
        Update::Build(command) => Command::BuildProgram(command),
    };
    Prediction::send(session, command, entry, state, OnFinish::default())
}

/// The driver describes a program even if it has failed to build.
fn ask(session: &Session, command: Update) -> ClResult<(ClResult, ProgramState)> {
    let reply = session.exchange(session.compress(match command {
        Update::Create(command) => Body::CreateProgram(command),
        Update::Build(command) => Body::BuildProgram(command),
    }))?;
    match reply.value {
        Some(reply::Value::Program(state)) => Ok((check(reply.code), state)),
        _ => check(reply.code).and(Err(LOST)),
    }
}

pub fn from_source(context: Arc<Context>, source: Bytes) -> ClResult<Arc<Program>> {
    let program = Program::new(context.clone(), context.devices.clone(), Origin::Source(source.clone()));
    let rewritten = includes::rewrite(&source);
    for part in program.live_parts(&[]) {
        let command = Body::CreateProgram(creation(&program, part, Wire::Source(rewritten.clone())));
        part.site.session.post(part.site.session.compress(command))?;
    }
    Ok(program)
}

pub fn from_il(context: Arc<Context>, il: ClResult<Bytes>) -> ClResult<Arc<Program>> {
    ensure(
        context.devices.iter().any(|device| !device.info.text(CL_DEVICE_IL_VERSION).is_empty()),
        CL_INVALID_OPERATION,
    )?;
    let il = il?;
    let program = Program::new(context.clone(), context.devices.clone(), Origin::Il(il.clone()));
    create_everywhere(program, Wire::Il(il))
}

/// A binary is `None` where the program gave none. `report` takes each binary's status.
pub fn from_binaries(
    context: Arc<Context>,
    devices: Vec<Arc<Device>>,
    binaries: Vec<Option<Bytes>>,
    report: impl FnOnce(&[i32]),
) -> ClResult<Arc<Program>> {
    devices.iter().try_for_each(|device| context.check_device(device))?;
    if binaries.contains(&None) {
        report(
            &binaries
                .iter()
                .map(|binary| if binary.is_some() { CL_SUCCESS } else { CL_INVALID_VALUE })
                .collect::<Vec<_>>(),
        );
        return Err(CL_INVALID_VALUE);
    }
    let program = Program::new(context, devices, Origin::Binaries);
    let outcomes = on_each(&program.live_parts(&[]), |part| {
        let places: Vec<_> =
            (0..binaries.len()).filter(|&place| part.site.hosts(&program.devices[place])).collect();
        let binaries = places.iter().filter_map(|&place| binaries[place].clone()).collect();
        let (result, status) = create(&program, part, Wire::Binaries(Binaries { binaries }));
        (result, places.into_iter().zip(status).collect::<Vec<_>>())
    });
    let mut status = Vec::new();
    for &(place, code) in outcomes.iter().flat_map(|(_, status)| status) {
        status.resize(status.len().max(place + 1), CL_SUCCESS);
        status[place] = code;
    }
    report(&status);
    outcomes.into_iter().try_for_each(|(result, _)| result).map(|()| program)
}

pub fn from_built_in_kernels(
    context: Arc<Context>,
    devices: Vec<Arc<Device>>,
    names: Bytes,
) -> ClResult<Arc<Program>> {
    devices.iter().try_for_each(|device| context.check_device(device))?;
    let program = Program::new(context, devices, Origin::BuiltInKernels);
    create_everywhere(program, Wire::BuiltInKernels(names))
}

pub fn specialize(program: &Program, constant: u32, value: ClResult<Bytes>) -> ClResult {
    let has_il = |device: &Arc<Device>| !device.info.text(CL_DEVICE_IL_VERSION).is_empty();
    ensure(program.devices.iter().any(has_il), CL_INVALID_OPERATION)?;
    ensure(matches!(program.origin, Origin::Il(_)), CL_INVALID_PROGRAM)?;
    let command = SetSpecializationConstant { program: program.id(), constant, value: value? };
    program.await_confirmation()?;
    program.live_parts(&[]).into_iter().try_for_each(|part| {
        part.state.lock().has_history = true;
        part.site.session.call(Body::SetSpecializationConstant(command.clone())).map(drop)
    })
}

/// Returns the driver's binary for each of the program's devices. A lost server's devices have none.
pub fn binaries(program: &Program) -> ClResult<Vec<Bytes>> {
    let parts = program.live_parts(&[]);
    let of_device = |device: &Arc<Device>| match parts.iter().find(|part| part.site.hosts(device)) {
        Some(part) => binary(program, part, device),
        None => Ok(Bytes::new()),
    };
    program.devices.iter().map(of_device).collect()
}

fn binary(program: &Program, part: &Part, device: &Arc<Device>) -> ClResult<Bytes> {
    let Some(built) = part.built() else { return Ok(Bytes::new()) };
    built.await_confirmation()?;
    let mut fetched = built.binaries.lock();
    let all = match &mut *fetched {
        Some(all) => all,
        unfetched => {
            let session = &part.site.session;
            let command =
                GetBinaries { program: program.id(), takes_compressed: session.link_speed() != Speed::Fast };
            unfetched.insert(
                session.call(Body::GetBinaries(command))?.and_then(expand_binaries).ok_or(LOST)?.binaries,
            )
        }
    };
    Ok(built.index_of(&part.site, device).and_then(|index| all.get(index).cloned()).unwrap_or_default())
}

pub fn info(program: &Program, name: u32) -> Info {
    match (name, &program.origin) {
        (CL_PROGRAM_REFERENCE_COUNT, _) => info::references(program),
        (CL_PROGRAM_CONTEXT, _) => info::handle(&program.context),
        (CL_PROGRAM_NUM_DEVICES, _) => info::value(program.devices.len() as u32),
        (CL_PROGRAM_DEVICES, _) => info::handles(&program.devices),
        (CL_PROGRAM_SOURCE, Origin::Source(source)) => info::text(source),
        (CL_PROGRAM_SOURCE, _) => info::text(b""),
        (CL_PROGRAM_IL, Origin::Il(il)) => Ok(il.clone()),
        (CL_PROGRAM_IL, _) => Ok(Bytes::new()),
        (CL_PROGRAM_BINARY_SIZES, _) => info::list(binaries(program)?.iter().map(Bytes::len)),
        _ if telecl_proto::queries::PROGRAM.contains(&name) => {
            let answers = program.parts.iter().filter_map(Part::built).map(|built| built.info.get(name));
            answers
                .reduce(|first, next| first.or_else(|code| next.map_err(|_| code)))
                .ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?
        }
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn build_info(program: &Program, device: &Arc<Device>, name: u32) -> Info {
    let part = program.part_for(device).filter(|_| program.has_device(device)).ok_or(CL_INVALID_DEVICE)?;
    let state = part.state.lock();
    let build = state
        .built
        .as_ref()
        .and_then(|built| built.builds[built.index_of(&part.site, device)?].info.as_ref());
    match (name, build) {
        (CL_PROGRAM_BUILD_OPTIONS, _) => {
            info::text(state.options.get(&device.handle().id).map_or(&[], Vec::as_slice))
        }
        (CL_PROGRAM_BUILD_STATUS, _) if program.is_building.load(SeqCst) => info::value(CL_BUILD_IN_PROGRESS),
        (_, Some(answers)) => answers.get(name),
        (CL_PROGRAM_BUILD_STATUS, None) => info::value(CL_BUILD_NONE),
        (CL_PROGRAM_BUILD_LOG, None) => info::text(b""),
        (CL_PROGRAM_BINARY_TYPE, None) => info::value(CL_PROGRAM_BINARY_TYPE_NONE),
        (CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE, None) => info::value(0usize),
        _ => Err(CL_INVALID_VALUE),
    }
}
