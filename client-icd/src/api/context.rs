//! Contexts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use opencl_sys::*;
use telecl_proto::queries::CONTEXT_SHOW_DIAGNOSTICS_INTEL;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::predicted::Command;
use telecl_proto::v1::{CreateContext, ProgramState};
use telecl_proto::{ClResult, ensure};

use super::properties::pairs;
use super::{Info, device, info};
use crate::farm::{Home, report_lack};
use crate::objects::{Context, Device, Platform, Site, handle, on_each};
use crate::session::{Listener, OnFinish, Prediction};
use crate::startup::platforms;

/// Returns the platform that the properties name, and the other properties, which the driver is to check.
fn parse(properties: &[isize]) -> ClResult<(Option<Arc<Platform>>, Vec<i64>)> {
    let (mut platform, mut forwarded) = (None, Vec::new());
    for pair in pairs(properties, CL_INVALID_PROPERTY) {
        let (key, value) = pair?;
        match key {
            CL_CONTEXT_PLATFORM => platform = Some(handle::get(value as usize)?),
            key if key == CL_CONTEXT_INTEROP_USER_SYNC || key as i64 == CONTEXT_SHOW_DIAGNOSTICS_INTEL => {
                forwarded.extend([key as i64, value as i64])
            }
            _ => return Err(CL_INVALID_PROPERTY),
        }
    }
    Ok((platform, forwarded))
}

pub fn create(
    properties: Vec<isize>,
    given: Vec<Arc<Device>>,
    listener: Option<Listener>,
) -> ClResult<Arc<Context>> {
    let (platform, forwarded) = parse(&properties)?;
    let platform =
        platform.or_else(|| given.first().map(|device| device.platform.clone())).ok_or(CL_INVALID_VALUE)?;
    let mut devices: Vec<Arc<Device>> = Vec::new();
    for device in given {
        ensure(Arc::ptr_eq(&device.platform, &platform), CL_INVALID_DEVICE)?;
        // The specification says that duplicate devices are ignored.
        if !devices.iter().any(|other| Arc::ptr_eq(other, &device)) {
            devices.push(device);
        }
    }
    let mut by_server = Vec::<Vec<Arc<Device>>>::new();
    for device in &devices {
        match by_server.iter_mut().find(|others| Arc::ptr_eq(&others[0].server, &device.server)) {
            Some(others) => others.push(device.clone()),
            None => by_server.push(vec![device.clone()]),
        }
    }
    let sessions = on_each(&by_server, |devices| {
        let session = devices[0].server.session()?;
        devices.iter().try_for_each(|device| device.make_in(&session)).map(|()| session)
    });
    let sessions = sessions.into_iter().collect::<ClResult<Vec<_>>>()?;
    let context = Context::new(sessions.into_iter().zip(by_server).collect(), devices, properties);
    let made = on_each(&context.sites, |site| create_on(site, forwarded.clone(), listener.clone()));
    made.into_iter().collect::<ClResult>().map(|()| context)
}

fn create_on(site: &Site, forwarded: Vec<i64>, listener: Option<Listener>) -> ClResult {
    let ids = device::ids(&site.devices);
    // A GPU's driver is slow to make a context. If this call waits, the worker lets other queues go on meanwhile.
    let must_wait = !forwarded.is_empty() || site.session.has_gpu();
    let is_proven = !must_wait && site.guard.proven_contexts.lock().contains(&ids);
    let command = CreateContext {
        id: Some(site.context),
        devices: ids.clone(),
        properties: forwarded,
        wants_messages: listener.is_some(),
    };
    site.session.listen(site.context, listener);
    let create = || site.session.post_or_call(Body::CreateContext(command.clone()), !is_proven);
    match site.devices[0].server.capping() {
        Some(home) => once_free(home, create),
        None if is_proven || must_wait => create(),
        None => create_first(site, command),
    }?;
    site.guard.proven_contexts.lock().insert(ids);
    Ok(())
}

/// Makes a session's first context on these devices. It waits for the driver unless an earlier run has made one.
fn create_first(site: &Site, command: CreateContext) -> ClResult {
    let (session, no_program) = (&site.session, ProgramState::default());
    match session.prediction_entry(|| site.hasher("context")) {
        Some(entry) if entry.read().is_some() => {
            // The session outlasts the creation, or a program's short-lived contexts could pile up on a device.
            let on_finish = OnFinish { kept: vec![Box::new(site.guard.clone())], ..OnFinish::default() };
            Prediction::send(session, Command::CreateContext(command), entry, &no_program, on_finish)
                .map(drop)
        }
        entry => {
            session.call(Body::CreateContext(command))?;
            entry.inspect(|entry| entry.write(&no_program));
            Ok(())
        }
    }
}

/// Runs `create`, and tries again for a second if the device is full, or for `wait` if the job requires it. A program
/// that has just exited still holds its device until its worker has gone.
fn once_free(home: &Home, create: impl Fn() -> ClResult) -> ClResult {
    let (started, settings) = (Instant::now(), home.settings());
    let more = std::iter::repeat(600).take_while(|_| settings.require && started.elapsed() < settings.wait);
    for pause in [20, 80, 300, 600].into_iter().chain(more) {
        match create() {
            Err(CL_DEVICE_NOT_AVAILABLE) => std::thread::sleep(Duration::from_millis(pause)),
            result => return result,
        }
    }
    create().inspect_err(|&code| {
        if code == CL_DEVICE_NOT_AVAILABLE {
            let (server, waiting) = (home.front(), home.waiting());
            let advice = "set TELECL_DEVICES=1 to get a free one, or to wait";
            report_lack(settings.require, format_args!("{server}: the device is full{waiting}: {advice}"));
        }
    })
}

pub fn create_from_type(
    properties: Vec<isize>,
    wanted: u64,
    listener: Option<Listener>,
) -> ClResult<Arc<Context>> {
    let platform =
        parse(&properties)?.0.or_else(|| platforms().first().cloned()).ok_or(CL_INVALID_PLATFORM)?;
    create(properties, device::of_type(&platform, wanted)?, listener)
}

pub fn info(context: &Context, name: u32) -> Info {
    match name {
        CL_CONTEXT_REFERENCE_COUNT => info::references(context),
        CL_CONTEXT_NUM_DEVICES => info::value(context.devices.len() as u32),
        CL_CONTEXT_DEVICES => info::handles(&context.devices),
        CL_CONTEXT_PROPERTIES => info::list(context.properties.iter().copied()),
        _ => Err(CL_INVALID_VALUE),
    }
}
