//! `cl_khr_semaphore`.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::queries::SEMAPHORES;
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::{EnqueueArgs, Enqueued, Info, event, info};
use crate::objects::{Context, Device, Event, Semaphore, Side, handle};
use crate::session::when_all_finished;

const TYPE: u64 = CL_SEMAPHORE_TYPE_KHR as u64;

/// This property's value is a list that ends with a 0.
pub const DEVICE_LIST: u64 = CL_SEMAPHORE_DEVICE_HANDLE_LIST_KHR as u64;

pub fn create(context: Arc<Context>, properties: Vec<u64>) -> ClResult<Arc<Semaphore>> {
    ensure(context.has_extension(SEMAPHORES), CL_INVALID_OPERATION)?;
    let (mut rest, mut has_type, mut device) = (&properties[..], false, None);
    loop {
        rest = match rest {
            [] | [0] => break,
            [TYPE, kind, rest @ ..] if !has_type && *kind == u64::from(CL_SEMAPHORE_TYPE_BINARY_KHR) => {
                has_type = true;
                rest
            }
            [DEVICE_LIST, given, 0, rest @ ..] if device.is_none() && *given != 0 => {
                device = Some(handle::get::<Device>(*given as usize)?);
                rest
            }
            [DEVICE_LIST, ..] if device.is_none() => return Err(CL_INVALID_DEVICE),
            _ => return Err(CL_INVALID_PROPERTY),
        };
    }
    ensure(has_type, CL_INVALID_VALUE)?;
    let only = || (context.devices.len() == 1).then(|| context.devices[0].clone());
    let device = device.or_else(only).ok_or(CL_INVALID_PROPERTY)?;
    context.check_device(&device)?;
    Ok(Semaphore::new(context, device, properties))
}

/// Makes all checks, since no semaphore may change in a call that fails.
fn check(args: &EnqueueArgs, semaphores: &[Arc<Semaphore>]) -> ClResult {
    for semaphore in semaphores {
        args.context().check_same(&semaphore.context)?;
        ensure(Arc::ptr_eq(&semaphore.device, &args.queue.device), CL_INVALID_COMMAND_QUEUE)?;
    }
    let waits = args.waits.as_ref().map_err(|&code| code)?;
    waits.iter().try_for_each(|event| args.context().check_same(&event.context))?;
    ensure(
        !waits.iter().any(|event| event.completion.has_failed()),
        CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
    )
}

pub fn signal(mut args: EnqueueArgs, semaphores: &[Arc<Semaphore>]) -> Enqueued {
    check(&args, semaphores)?;
    let wants_event = std::mem::replace(&mut args.wants_event, true);
    let signal = args.submit(CL_COMMAND_SEMAPHORE_SIGNAL_KHR, nothing())?.ok_or(CL_OUT_OF_RESOURCES)?;
    for wait in semaphores.iter().filter_map(|semaphore| semaphore.meet(Side::Signal, Some(&signal))) {
        pass_on(signal.clone(), wait);
    }
    Ok(wants_event.then_some(signal))
}

pub fn wait(mut args: EnqueueArgs, semaphores: &[Arc<Semaphore>]) -> Enqueued {
    check(&args, semaphores)?;
    let signals = semaphores.iter().map(|semaphore| next_signal(semaphore)).collect::<ClResult<Vec<_>>>()?;
    args.waits = args.waits.map(|waits| [waits, signals].concat());
    args.submit(CL_COMMAND_SEMAPHORE_WAIT_KHR, nothing())
}

/// The event of the signal that no earlier wait has taken, or a user event that stands for it until it is enqueued.
fn next_signal(semaphore: &Semaphore) -> ClResult<Arc<Event>> {
    if let Some(signal) = semaphore.meet(Side::Wait, None) {
        return Ok(signal);
    }
    let wait = event::create_user(semaphore.context.clone())?;
    // Another thread may have signalled meanwhile.
    if let Some(signal) = semaphore.meet(Side::Wait, Some(&wait)) {
        pass_on(signal, wait.clone());
    }
    Ok(wait)
}

/// This is no callback, since one of the program's may be holding up those.
fn pass_on(signal: Arc<Event>, wait: Arc<Event>) {
    let awaited = vec![signal.completion.clone()];
    // This fails only in a lost session, which has failed the wait already.
    when_all_finished(
        awaited,
        Box::new(move || _ = event::set_user_status(&wait, signal.completion.status())),
    );
}

pub fn info(semaphore: &Semaphore, name: u32) -> Info {
    match name {
        CL_SEMAPHORE_CONTEXT_KHR => info::handle(&semaphore.context),
        CL_SEMAPHORE_REFERENCE_COUNT_KHR => info::references(semaphore),
        CL_SEMAPHORE_PROPERTIES_KHR => info::list(semaphore.properties.iter().copied()),
        CL_SEMAPHORE_TYPE_KHR => info::value(CL_SEMAPHORE_TYPE_BINARY_KHR),
        CL_SEMAPHORE_PAYLOAD_KHR => info::value(u64::from(semaphore.is_signalled())),
        CL_SEMAPHORE_DEVICE_HANDLE_LIST_KHR => info::handle(&semaphore.device),
        _ => Err(CL_INVALID_VALUE),
    }
}
