//! How a command is put in a queue. It gathers the facts, asks `ordering::rules`, and acts on the answer.

use std::any::Any;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::limits::WAIT_LIST;
use telecl_proto::packed_launch::PlainCommand;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Enqueue, Finish, Span};
use telecl_proto::{ClResult, check};

use super::context::Context;
use super::memory::{LARGE_BYTES, Memory};
use super::planning::{for_planner, on_failure, waits_for_other_servers};
use super::site::{Site, SiteQueue};
use super::spread::FirstUses;
use super::submission::{Operation, Purpose, Submission, note_launch_writes};
use crate::merge;
use crate::ordering::rules::{self, Facts, Reporting, Returns};
use crate::ordering::{MemoryUsage, RemoteQueue, Tracker, WriteTarget};
use crate::session::{Accepted, Completion, Direction, OnFinish, Payload, Session, WaitsFor};
use crate::shadow::Use;
use crate::{guest, stats, trace};

/// A command that is in the batch.
struct Posted {
    accepted: Accepted,
    completion: Option<Arc<Completion>>,
    returns: Returns,
    /// It is to return early, but its chunks still come from the program's memory.
    needs_copy: bool,
    /// An earlier command that the call must wait for, because its queue is far ahead of the device.
    overdue: Option<Arc<Completion>>,
}

/// Enqueues a command, and returns when its call may. Gives its completion if the program gets an event.
pub(super) fn submit(
    on_site: &SiteQueue,
    context: &Arc<Context>,
    command: Submission,
) -> ClResult<Option<Arc<Completion>>> {
    if !context.is_merged() || command.purpose == Purpose::FirstContents {
        return submit_to_site(on_site, context, command);
    }
    let unsent = FirstUses::begin(&command.memory);
    submit_to_site(on_site, context, command).inspect_err(|_| {
        if on_site.remote.session.is_lost() {
            unsent.undo();
        }
    })
}

fn submit_to_site(
    on_site: &SiteQueue,
    context: &Arc<Context>,
    mut command: Submission,
) -> ClResult<Option<Arc<Completion>>> {
    let (queue, site) = (&on_site.remote, &context.sites[on_site.member.site]);
    let (session, has_event) = (&site.session, command.has_event);
    session.wait_for_room()?;
    if context.is_merged() {
        // A command that can no longer run must not take any memory with it.
        session.wait(|| !session.is_lost())?;
    }
    if !command.operation.is_marker() {
        command.memory.iter().try_for_each(|memory| memory.make_on(site))?;
        if command.purpose != Purpose::FirstContents {
            command.memory.iter().try_for_each(|memory| send_unsent(memory, site))?;
        }
    }
    let to_plan = for_planner(on_site, context, &command);
    let refusable = to_plan.as_ref().filter(|it| it.may_be_refused).map(|it| it.accesses.clone());
    // The host's changes to the SVM that it reaches go ahead of it. Those include what a command of another server has
    // written, so a wait may be dropped only if it has completed before they are looked for.
    command.waits.retain(|wait| !wait.has_completed());
    let (reach, memory) = (std::mem::take(&mut command.reach), std::mem::take(&mut command.memory));
    // The worker knows what each step of a replay writes.
    let writes = if command.steps.is_some() { Vec::new() } else { reach.writes() };
    let svm = (!reach.is_empty()).then(|| context.shadow.begin_use(site.number, reach)).transpose()?;
    if command.waits.len() >= WAIT_LIST {
        guest::warn(format_args!("a command may wait for fewer than {WAIT_LIST} unfinished events"));
        return Err(CL_OUT_OF_HOST_MEMORY);
    }
    command.operation.protect_backing_memory(&memory);

    let Posted { accepted, completion, needs_copy, returns, overdue } =
        post(queue, context, command, &memory, (svm, writes), to_plan);
    let accepted = session.await_acceptance(accepted);
    overdue.inspect(|earlier| session.wait_for_device(|| earlier.has_finished()));
    let Some(completion) = completion else { return accepted.map(|()| None) };
    accepted.inspect_err(|&code| {
        if let Some(planner) = &context.planner {
            completion.note_cancelled();
            let _no_commands = context.early_writes.lock();
            planner.note_refused(&completion, &refusable.unwrap_or_default());
        }
        session.finish_locally(completion.id, code)
    })?;
    match returns {
        Returns::AtOnce => {}
        Returns::Early => {
            if needs_copy && !session.orphan_write(completion.id, false) {
                session.wait_for_reply(|| completion.has_finished())?;
            }
            session.take_late_failure(queue.id)?;
            return Ok(has_event.then(|| Completion::new(session, CL_COMPLETE, None)));
        }
        Returns::WhenFinished => {
            session.wait_for_reply(|| completion.has_finished())?;
            session.take_late_failure(queue.id).and(check(completion.status()))?;
        }
    }
    Ok(has_event.then_some(completion))
}

/// Does as `submit` with less work, for a launch that has no event, no wait list and no SVM, of a shape that the driver
/// has accepted before. Returns `false`, and submits nothing, if the launch must follow an early write of another queue
/// or the library must learn of its end all the same.
pub(super) fn submit_plain(
    queue: &SiteQueue,
    context: &Context,
    packed: &[u8],
    memory: &[Arc<Memory>],
) -> ClResult<bool> {
    let (queue, session) = (&queue.remote, &queue.remote.session);
    if session.is_synchronous || trace::is_on() || context.is_merged() {
        return Ok(false);
    }
    session.wait_for_room()?;
    memory.iter().try_for_each(|memory| send_unsent(memory, &context.sites[0]))?;

    let (mut early_writes, mut state) = (queue.turn.wait(|| context.early_writes.lock()), queue.state.lock());
    let is_queue_idle = state.is_idle();
    let storage = memory.iter().map(|memory| &memory.storage().usage);
    if memory.iter().any(|memory| memory.has_visible_end())
        || !early_writes.wait_list(queue.id, storage).is_empty()
        || queue.begin_command(&mut state, is_queue_idle, &[]).is_some()
    {
        return Ok(false);
    }
    note_launch_writes(memory);
    state.backlog.add_bytes(packed.len(), is_queue_idle);
    let posted = session.enqueue_plain_launch(PlainCommand { queue: queue.id, packed });
    state.note_command(None, Reporting::Never);
    early_writes.note_command(queue.in_order_id(), &queue.group_tracker(&mut state), usages(memory));
    let overdue = queue.pace(&mut state);
    drop((state, early_writes));

    posted?;
    overdue.inspect(|earlier| session.wait_for_device(|| earlier.has_finished()));
    Ok(true)
}

/// The records of these objects, and of those that they are parts of.
fn usages(memory: &[Arc<Memory>]) -> impl Iterator<Item = &MemoryUsage> {
    memory.iter().flat_map(|memory| memory.lineage()).map(|memory| &memory.usage)
}

/// Gives a server the bytes that an object's storage has kept on the host while no device had a use for it.
fn send_unsent(object: &Arc<Memory>, site: &Site) -> ClResult {
    let storage = object.storage();
    let send = |start, from| {
        give_contents(
            object,
            site,
            Submission::new(Operation::Write(storage.place([start, 0, 0]), from, None)),
        )
    };
    if let Some(spread) = &storage.spread {
        let mut contents = spread.first_contents.lock();
        contents.iter().try_for_each(|from| send(0, from.clone()))?;
        *contents = None;
    }
    storage
        .holders
        .send_unsent(|range| send(range.start, storage.view()?.advance(range.start)?.bytes(range.len())?))
}

/// Runs a command that gives an object's storage its first contents.
pub fn give_contents(object: &Arc<Memory>, site: &Site, command: Submission) -> ClResult {
    // Naming an object that has an address would make the write wait for all of the context's commands.
    let memory = Vec::from_iter((!object.has_address()).then(|| object.clone()));
    run_internally(&object.context, site, Submission { memory, purpose: Purpose::FirstContents, ..command })
}

/// Adds the command to the batch, under the locks that keep the context's commands in one order. It never waits for
/// the server, unless another thread that has the queue's turn does.
fn post(
    queue: &Arc<RemoteQueue>,
    context: &Arc<Context>,
    command: Submission,
    memory: &[Arc<Memory>],
    (svm, writes): (Option<Arc<Use>>, Vec<Span>),
    to_plan: Option<merge::Command>,
) -> Posted {
    let Submission {
        operation,
        mut waits,
        has_event,
        is_blocking,
        needs_reply,
        purpose,
        on_success,
        label,
        steps,
        ..
    } = command;
    let (session, in_order) = (&queue.session, queue.in_order_id());
    let is_finish = matches!(operation, Operation::Device(Work::Finish(_)));
    let label = || label.unwrap_or_else(|| stats::current().into());
    let traced = trace::Command::new(queue.id, label).filter(|_| !is_finish);

    let mut early_writes = queue.turn.wait(|| context.early_writes.lock());
    let admitted = context
        .planner
        .as_ref()
        .zip(to_plan)
        .map(|(planner, command)| (planner, planner.admit(command, &mut waits)));
    let mut state = queue.state.lock();
    let is_queue_idle = state.is_idle();
    let gate = queue.begin_command(&mut state, is_queue_idle, &waits);
    if purpose != Purpose::FirstContents {
        // An unmap that waits for an event may fail with it, and leave the device with other bytes than the host.
        operation.note_writes(memory, purpose == Purpose::Unmap && waits.is_empty());
    }
    let must_defer = admitted.is_some() && waits_for_other_servers(&operation, session, context);
    let (work, payload) = operation.pack(session, gate.is_some(), must_defer);
    let mut kept = must_outlive_command(memory);
    let target = target_of(memory, svm.is_some());
    let copyable_bytes = payload.as_ref().filter(|_| is_blocking).and_then(|payload| {
        copyable_bytes(payload, purpose, session).filter(|&bytes| early_writes.has_room_for_copy(bytes))
    });
    let facts = Facts {
        is_blocking,
        has_event,
        needs_reply: needs_reply || session.is_synchronous,
        is_inline_write: matches!((&work, &payload), (Work::Write(_), None)),
        is_copyable_write: copyable_bytes.is_some(),
        writes_host_visible_memory: !writes.is_empty(),
        is_queue_idle,
        is_wait_list_complete: waits.is_empty(),
        is_profiled: queue.flags() & CL_QUEUE_PROFILING_ENABLE != 0,
        // Another server may come to wait for any command of a merged context.
        has_visible_end: !kept.is_empty() || on_success.is_some() || admitted.is_some(),
        needs_cleanup: payload.is_some() || svm.is_some() || gate.is_some() || traced.is_some(),
    };
    let returns = rules::returns(facts, || early_writes.is_unused(target, session));
    let copied_bytes = copyable_bytes.filter(|_| returns == Returns::Early);
    let reporting = rules::reporting(facts, returns);

    let completion = (reporting != Reporting::Never).then(|| Completion::new(session, CL_QUEUED, gate));
    if let Some(completion) = completion.as_ref().filter(|_| gate.is_some()) {
        queue.note_blockers(&mut state, completion, &work, &waits);
    }
    let storage = memory.iter().map(|memory| &memory.storage().usage);
    let mut wait_for = if is_finish { Vec::new() } else { early_writes.wait_list(queue.id, storage) };
    wait_for.extend(waits.iter().map(|wait| wait.id));
    // The end of a write in chunks is always reported at once.
    let has_chunks_to_send = payload.as_ref().is_some_and(|payload| payload.direction != Direction::Read);
    let command = Enqueue {
        queue: Some(queue.id),
        event: completion.as_ref().map(|completion| completion.id),
        quiet: reporting != Reporting::Promptly && !has_chunks_to_send,
        wait_for,
        work: Some(work),
        writes,
        ..Enqueue::default()
    };
    let tracked = completion.as_ref().map(|completion| {
        if returns == Returns::Early {
            // To the program it has completed, so it keeps no object alive.
            kept.clear();
        } else if facts.has_visible_end {
            completion.note_visible_end();
        }
        if let Some(svm) = svm {
            svm.completion.get_or_init(|| completion.clone());
            kept.push(Box::new(svm));
        }
        let on_failure = admitted.as_ref().map(|(_, admission)| {
            on_failure(completion, queue.id, admission.is_held().then(|| Arc::downgrade(context)))
        });
        let on_finish = OnFinish { kept, on_success, on_failure, traced, retry: None };
        completion.tracked(payload.map(|payload| (queue.id, payload)), on_finish)
    });
    state.backlog.add(&command, is_queue_idle);
    state.backlog.add_load(steps.map_or(0, |steps| steps.load));
    let waits_for = match returns {
        _ if facts.needs_reply => WaitsFor::Acceptance,
        Returns::WhenFinished => WaitsFor::End,
        Returns::AtOnce | Returns::Early => WaitsFor::Nothing,
    };
    let accepted = session.enqueue(command, tracked, waits_for);

    if let Some(((planner, admission), completion)) = admitted.zip(completion.as_ref()) {
        planner.note_sent(admission, completion);
    }
    let follows_all = in_order.is_some() || is_finish;
    // A command that the driver may refuse would then finish ahead of the earlier ones.
    if let Some(last) = completion.as_ref().filter(|_| follows_all && !facts.needs_reply) {
        state.close_group_with(last);
    }
    if let Some(write) = completion.as_ref().filter(|_| returns == Returns::Early) {
        early_writes.note_early_write(write, in_order, target);
        copied_bytes.inspect(|&bytes| early_writes.note_copy(write, bytes));
        state.note_early_write(write.clone());
    } else {
        state.note_command(completion.clone().filter(|_| follows_all || is_queue_idle), reporting);
        // Nor can such a command stand for them.
        let in_order = in_order.filter(|_| !facts.needs_reply || completion.is_none());
        let tracker = completion.clone().map_or_else(|| queue.group_tracker(&mut state), Tracker::Own);
        early_writes.note_command(in_order, &tracker, usages(memory));
    }
    let overdue = queue.pace(&mut state);
    Posted { accepted, completion, needs_copy: copied_bytes.is_some(), returns, overdue }
}

/// The size of the copy from which a write could go on, if making one costs less than waiting.
fn copyable_bytes(payload: &Payload, purpose: Purpose, session: &Session) -> Option<usize> {
    let (bytes, has_gaps) = (payload.region.extent().bytes(), !payload.region.layout().is_contiguous());
    let may_not_fit = purpose == Purpose::FirstContents && bytes >= LARGE_BYTES;
    // A copy takes the gaps between rows too, where the program may have no memory.
    let is_plain_write = payload.direction == Direction::Write && payload.tracking.is_none() && !has_gaps;
    (is_plain_write && !may_not_fit && bytes <= rules::largest_copy(session.link_speed())).then_some(bytes)
}

/// A crossing that is started again needs its objects, so a merged context keeps them all.
fn must_outlive_command(memory: &[Arc<Memory>]) -> Vec<Box<dyn Any + Send>> {
    memory
        .iter()
        .filter(|memory| memory.has_visible_end() || memory.spread.is_some())
        .map(|memory| Box::new(memory.clone()) as _)
        .collect()
}

/// What the command changes, if it is a write.
fn target_of(memory: &[Arc<Memory>], reaches_svm: bool) -> WriteTarget<'_> {
    match memory.first().map(|memory| memory.storage()) {
        Some(storage) if !storage.has_address() => WriteTarget::Object(&storage.usage),
        None if !reaches_svm => WriteTarget::NewObject,
        _ => WriteTarget::Addressable,
    }
}

/// Waits for all commands of a queue.
pub(super) fn wait_for_all(on_site: &SiteQueue, context: &Arc<Context>) -> ClResult {
    let (queue, session) = (&on_site.remote, &on_site.remote.session);
    let state = queue.state.lock();
    let (last, had_finished) = (state.awaitable_tail(), state.has_finished());
    drop(state);
    // On a GPU, the worker must hear that an out-of-order queue is to run dry, since its events can be late otherwise.
    let needs_finish = queue.flags() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 && session.has_gpu();
    // The last command's own report will do, unless it fails, which it can do ahead of earlier commands.
    let has_finished = match last.filter(|_| !needs_finish) {
        Some(last) => session.wait(|| last.has_finished()).map(|()| last.has_completed())?,
        None => had_finished,
    };
    if has_finished {
        return session.take_late_failure(queue.id);
    }
    submit(on_site, context, Submission::of(Work::Finish(Finish {})).blocking(true)).map(drop)
}

/// Runs a command on the library's own queue and waits for it.
pub fn run_internally(context: &Arc<Context>, site: &Site, command: Submission) -> ClResult {
    submit_internally(context, site, command.blocking(true))
}

/// Puts a command in the library's own queue, which is in order.
pub fn submit_internally(context: &Arc<Context>, site: &Site, command: Submission) -> ClResult {
    submit(&site.internal_queue()?, context, command).map(drop)
}
