//! What submitting a command takes in a merged context, beyond what it takes on one server.

use std::sync::{Arc, Weak};

use opencl_sys::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Id, Marker};

use super::accesses;
use super::context::Context;
use super::site::SiteQueue;
use super::submission::{Operation, Submission};
use crate::merge::{self, Order};
use crate::session::{Completion, LOST, Session, when_all_finished};

/// What a merged context's planner must know of a command. Nothing can depend on a `clFinish`, so that is left out.
pub(super) fn for_planner(
    queue: &SiteQueue,
    context: &Context,
    command: &Submission,
) -> Option<merge::Command> {
    let planner = context.planner.as_ref()?;
    let Marker { after_all, barrier: is_barrier } = queue.remote.order_of(match &command.operation {
        Operation::Device(Work::Finish(_)) => return None,
        Operation::Device(work) => Some(work),
        Operation::Read(..) | Operation::Write(..) => None,
    });
    Some(merge::Command {
        member: queue.member,
        order: Order { queue: queue.remote.id, after_all, is_barrier },
        accesses: accesses::of(command, &planner.svm),
        may_be_refused: command.needs_reply || context.is_synchronous(),
    })
}

/// Whether a transfer's bytes must not travel until its turn comes, for the sake of the context's other servers.
pub(super) fn waits_for_other_servers(
    operation: &Operation,
    session: &Arc<Session>,
    context: &Context,
) -> bool {
    match operation {
        // Its chunks could take all the slots, which a relay needs to set the proxy that it waits for.
        Operation::Write(_, from, _) if from.extent().bytes() > INLINE_BYTES && session.has_proxies() => true,
        Operation::Write(_, region, _) | Operation::Read(_, region, _) => {
            context.may_others_fill(session, region)
        }
        Operation::Device(_) => false,
    }
}

/// A command can fail with a proxy that the program has never seen, so its queue's next blocking call reports that.
/// If it `was_held_in` a context, the planner hears of it too.
pub(super) fn on_failure(
    command: &Arc<Completion>,
    queue: Id,
    was_held_in: Option<Weak<Context>>,
) -> Box<dyn FnOnce(i32) + Send> {
    let command = command.clone();
    Box::new(move |status| {
        if status == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST && !command.is_cancelled() {
            command.session.note_late_failure(queue, LOST);
        }
        let Some(context) = was_held_in.filter(|_| command.session.is_lost()) else { return };
        let failed = vec![command.clone()];
        let tell_planner = move || {
            let Some(context) = context.upgrade() else { return };
            let _no_commands = context.early_writes.lock();
            context.planner.iter().for_each(|planner| planner.note_lost(&command));
        };
        when_all_finished(failed, Box::new(tell_planner));
    })
}
