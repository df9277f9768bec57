//! Events, user events, callbacks and profiling.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::{Info, info};
use crate::merge::Planner;
use crate::objects::{Context, Event, Object};

pub fn create_user(context: Arc<Context>) -> ClResult<Arc<Event>> {
    let completion = context.make_user_event()?;
    Ok(Event::new(context, None, CL_COMMAND_USER, completion))
}

pub fn set_user_status(event: &Event, status: i32) -> ClResult {
    ensure(event.queue.is_none(), CL_INVALID_EVENT)?;
    ensure(status <= CL_COMPLETE, CL_INVALID_VALUE)?;
    event.context.set_user_event(&event.completion, status)
}

pub fn wait(events: &[Arc<Event>]) -> ClResult {
    let context = &events.first().ok_or(CL_INVALID_VALUE)?.context;
    events.iter().try_for_each(|event| context.check_same(&event.context))?;
    match &context.planner {
        Some(planner) => wait_on_servers(context, planner, events)?,
        None => {
            // Each check starts where the last one stopped, so a long list is not read again and again.
            let ended = std::cell::Cell::new(0);
            context.sites[0].session.wait(|| {
                ended.update(|count| {
                    count + events[count..].iter().take_while(|event| event.completion.has_finished()).count()
                });
                ended.get() == events.len()
            })?
        }
    }
    ensure(
        events.iter().all(|event| event.completion.has_completed()),
        CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
    )
}

/// The last events tend to finish last, so waiting for them first leaves little to wait for.
fn wait_on_servers(context: &Context, planner: &Planner, events: &[Arc<Event>]) -> ClResult {
    context.sites.iter().for_each(|site| site.session.flush());
    events.iter().rev().try_for_each(|event| match &event.queue {
        Some(queue) => queue.site.session.wait(|| event.completion.has_finished()),
        None => {
            planner.await_user_event(&event.completion);
            Ok(())
        }
    })
}

/// The callback gets the event's handle, which stays valid until it has returned.
pub fn set_callback(
    event: Arc<Event>,
    wanted: i32,
    callback: impl FnOnce(usize, i32) + Send + 'static,
) -> ClResult {
    ensure([CL_SUBMITTED, CL_RUNNING, CL_COMPLETE].contains(&wanted), CL_INVALID_VALUE)?;
    event.completion.clone().watch(wanted, Box::new(move |status| callback(event.address(), status)));
    Ok(())
}

/// A program that polls with a time limit has not allowed for a build whose call has returned long ago. So a poll first
/// waits for the predicted builds that launches are waiting for.
fn polled_status(event: &Event) -> i32 {
    if let Some(queue) = event.queue.as_ref().filter(|_| !event.completion.has_finished()) {
        let builds = queue.site.awaited_builds.lock().clone();
        queue.site.session.wait_for_device(|| builds.iter().all(|build| build.completion.has_finished()));
    }
    event.completion.status()
}

pub fn info(event: &Event, name: u32) -> Info {
    match name {
        CL_EVENT_COMMAND_QUEUE => info::handle_or_null(event.queue.as_ref()),
        CL_EVENT_CONTEXT => info::handle(&event.context),
        CL_EVENT_COMMAND_TYPE => info::value(event.command_type),
        CL_EVENT_REFERENCE_COUNT => info::references(event),
        CL_EVENT_COMMAND_EXECUTION_STATUS => info::value(match polled_status(event) {
            CL_QUEUED | CL_SUBMITTED if event.start.get().is_some_and(|it| it.completion.has_completed()) => {
                CL_RUNNING
            }
            // Unless a user event holds it back, the command reaches the driver within a millisecond.
            CL_QUEUED if event.completion.gate.is_none() => CL_SUBMITTED,
            status => status,
        }),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn profiling_info(event: &Event, name: u32) -> Info {
    ensure(
        event.queue.as_ref().is_some_and(|queue| queue.flags() & CL_QUEUE_PROFILING_ENABLE != 0)
            && event.completion.time(0).is_some()
            && event.completion.has_completed(),
        CL_PROFILING_INFO_NOT_AVAILABLE,
    )?;
    let start = event.start.get().filter(|_| name <= CL_PROFILING_COMMAND_START);
    let time =
        |index| start.and_then(|it| it.completion.time(index)).or_else(|| event.completion.time(index));
    let time = name.checked_sub(CL_PROFILING_COMMAND_QUEUED).and_then(|index| time(index as usize));
    info::value(time.ok_or(CL_INVALID_VALUE)?)
}
