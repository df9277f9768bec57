//! The commands that have not run, in a form from which another worker can enqueue them again.

use std::any::Any;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{CreateUserEvent, Enqueue, Id, Release, SetUserEvent};

use super::event::EventState;

/// A command as the client has sent it. It is kept only if the command may be held for long.
#[derive(Clone)]
pub struct Original {
    /// Its place among the session's commands.
    pub number: u64,
    pub command: Enqueue,
    /// What the owner of the session's objects needs to make those of this command again.
    pub objects: Rc<dyn Any>,
}

/// What a command may be waiting for in a schedule that is at rest.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    /// Only a user event, or the end of its queue's stop.
    Gated,
    /// The client's side of a transfer too. Such a transfer starts again with the next worker.
    WithoutClient,
}

/// What a task keeps of its original, with the events of its wait list that the schedule knew.
pub(super) struct Kept<E> {
    pub original: Original,
    pub waits: Vec<(Id, Rc<EventState<E>>)>,
}

/// All that is left of a schedule at rest.
pub struct Held {
    /// The commands that give a new schedule the same events and the same unfinished commands.
    pub commands: Vec<Body>,
    /// Each unfinished command's [`Original::objects`].
    pub objects: Vec<Rc<dyn Any>>,
    /// Whether any could go on without a user event being set.
    pub has_work: bool,
}

impl Held {
    /// `events` are those that the client can still name.
    pub(super) fn new<E>(
        mut tasks: Vec<(&Kept<E>, Enqueue)>,
        events: &FxHashMap<Id, Rc<EventState<E>>>,
    ) -> Self {
        tasks.sort_unstable_by_key(|(kept, _)| kept.original.number);
        let awaited = tasks.iter().flat_map(|(kept, _)| &kept.waits).map(|(id, state)| (id, state));
        // A failed command is as good as a failed user event to those that wait for it.
        let is_needed = |state: &EventState<E>| {
            state.is_unset_user_event() || (state.is_finished() && state.status() < 0)
        };
        let needed: FxHashMap<_, _> =
            events.iter().chain(awaited).filter(|(_, state)| is_needed(state)).collect();
        let mut commands = Vec::new();
        for (&&id, state) in &needed {
            commands.push(Body::CreateUserEvent(CreateUserEvent { id: Some(id) }));
            if state.is_finished() {
                commands.push(Body::SetUserEvent(SetUserEvent { id: Some(id), status: state.status() }));
            }
        }
        let objects = tasks.iter().map(|(kept, _)| kept.original.objects.clone()).collect();
        commands.extend(tasks.into_iter().map(|(_, command)| Body::Enqueue(command)));
        let released = needed.into_keys().filter(|id| !events.contains_key(id));
        commands.extend(released.map(|&id| Body::Release(Release { id: Some(id) })));
        Self { commands, objects, has_work: false }
    }
}
