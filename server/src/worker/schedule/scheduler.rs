//! The schedule of a whole session: its queues, its events, and the passes that move them on.

mod proxies;

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Waker;

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::limits::WAIT_LIST;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Done, Id, Marker};
use telecl_proto::{ClResult, check, ensure};

use super::backlog::{Backlog, WakeFor};
use super::dependencies::Dependencies;
use super::devices::Devices;
use super::driver::DriverQueue;
use super::event::EventState;
use super::held::{Held, Kept, Rest};
use super::occupancy::Occupancy;
use super::pace::Pace;
use super::pending_notices::{PendingNotice, Urgency, Written};
use super::queue::{CommandQueue, QueueKey};
use super::rules::{self, CommandFacts, EventNeed, Kind, Observer};
use super::session_state::{PASS_TASKS, SessionState};
use super::task::{EnqueueArgs, Task};
use super::turn::Turn;
use super::watches::Watches;
use super::work::Work;
use crate::control::Access;
use crate::driver::EventArgs;
use crate::worker::bulk::Bulk;

/// Beyond this load, the worker stops reading commands until the device has caught up. The client keeps each queue to
/// about a fifth of it, so that one queue's backlog does not hold up the others.
const LOAD: usize = 192 << 10;

/// The most unfinished commands, and the most unfinished events.
const HELD: usize = 1 << 20;

/// The worker must go on reading while commands wait for user events, so beyond this load it refuses them.
const HELD_LOAD: usize = 1 << 20;

/// One `advance` makes at most this many passes. The executor then reads and reports, however much more is ready.
const PASSES: usize = 4;

pub struct Schedule<Q: DriverQueue> {
    /// The queues that have unfinished commands.
    backlogs: FxHashMap<QueueKey, Backlog<Q>>,
    /// The queues that each pass visits. The others have only commands that wait to be woken.
    active: Vec<QueueKey>,
    /// The paced queues and those of GPUs that are not active, although the driver may be running commands that have been
    /// forgotten.
    unwatched: FxHashMap<QueueKey, Weak<CommandQueue<Q>>>,
    /// Every queue that may still exist.
    queues: Vec<Weak<CommandQueue<Q>>>,
    queues_made: u64,
    /// How many user events have never been set, those of predicted builds included.
    unset_user_events: usize,
    /// How many predicted builds have not ended.
    builds: usize,
    has_gpu: bool,
    /// It is set in a session whose queues are paced, and says whether they have been stopped for a snapshot.
    is_stopped: Option<Rc<Cell<bool>>>,
    /// For each context, the latest command that zeroes new memory, while that may be unfinished.
    zeroing: Vec<(u64, Rc<EventState<Q::Event>>)>,
    pub devices: Devices<Q>,
    watches: Watches<Q::Event>,
    session: SessionState<Q::Event>,
    explain_limit: fn(usize, &'static str),
}

/// A command that gives new memory its zeros or contents.
pub struct Preparation<E>(Rc<EventState<E>>);

impl<E> Preparation<E> {
    /// `None` until it has finished.
    pub fn outcome(&self) -> Option<ClResult> {
        self.0.is_finished().then(|| check(self.0.status()))
    }
}

impl<Q: DriverQueue> Schedule<Q> {
    /// `explain_limit` is called with a limit and the plural name of what it limits, when that refuses a command.
    pub fn new(bulk: Arc<Bulk>, explain_limit: fn(usize, &'static str)) -> Self {
        Self {
            backlogs: FxHashMap::default(),
            active: Vec::new(),
            unwatched: FxHashMap::default(),
            queues: Vec::new(),
            queues_made: 0,
            unset_user_events: 0,
            builds: 0,
            has_gpu: false,
            is_stopped: None,
            zeroing: Vec::new(),
            devices: Devices::new(),
            watches: Watches::new(),
            session: SessionState::new(bulk),
            explain_limit,
        }
    }

    /// `flags` are the queue's `CL_QUEUE_PROPERTIES`.
    pub fn add_queue(&mut self, id: Id, driver: Q, flags: u64) -> Rc<CommandQueue<Q>> {
        self.queues_made += 1;
        if self.unwatched.len() == self.unwatched.capacity() {
            self.unwatched.retain(|_, queue| queue.strong_count() > 0);
        }
        self.has_gpu |= driver.is_gpu();
        if self.queues.len() == self.queues.capacity() {
            self.queues.retain(|queue| queue.strong_count() > 0);
            self.queues.reserve(self.queues.len());
        }
        let queue = Rc::new(CommandQueue::new(id, QueueKey(self.queues_made), driver, flags));
        self.queues.push(Rc::downgrade(&queue));
        queue
    }

    fn within_limit(&self, count: usize, limit: usize, what: &'static str) -> ClResult {
        ensure(count <= limit, CL_OUT_OF_HOST_MEMORY).inspect_err(|_| (self.explain_limit)(limit, what))
    }

    /// Fails unless the limits allow so many more commands.
    pub fn check_room(&self, commands: usize) -> ClResult {
        let SessionState { events, tasks, load, .. } = &self.session;
        self.within_limit(tasks + commands, HELD, "unfinished commands")?;
        self.within_limit(events.len() + commands, HELD, "events")?;
        self.within_limit(load + commands, HELD_LOAD, "KiB of small transfers and arguments that wait")
    }

    /// Takes a command, and submits it if it is ready. After an error, nothing of it remains.
    pub fn enqueue(&mut self, queue: Rc<CommandQueue<Q>>, work: Work<Q>, mut args: EnqueueArgs) -> ClResult {
        work.count_bytes(queue.driver.meter());
        let events = &self.session.events;
        ensure(queue.flags & CL_QUEUE_ON_DEVICE == 0, CL_INVALID_COMMAND_QUEUE)?;
        ensure(args.event.is_none_or(|event| !events.contains_key(&event)), CL_INVALID_EVENT)?;
        self.check_room(1)?;
        self.within_limit(args.wait_for.len(), WAIT_LIST, "unfinished events in a wait list")?;
        // An id that is not known stands for an event that has completed.
        let dependencies = Dependencies::new(args.wait_for.iter().filter_map(|id| events.get(id).cloned()));
        let needs_reply = args.needs_reply;
        let kept = args.original.take().map(|original| {
            let waits = args.wait_for.iter().filter_map(|&id| Some((id, events.get(&id)?.clone()))).collect();
            Box::new(Kept { original: *original, waits })
        });
        let mut task = Task::new(&queue, work, args, dependencies)?;
        task.expect_turn(&self.session);
        task.kept = kept;
        let zeroing = self.unfinished_zeroing(queue.driver.context());
        zeroing.iter().for_each(|zeroing| self.fence_zeroing(zeroing, queue.key));
        task.follow(zeroing);
        self.add(queue, task, needs_reply)
    }

    /// Calls `launch`, which gives the driver a launch that is not tracked, if `enqueue` would at once submit such a
    /// launch and forget it. Returns whether the driver has taken it.
    pub fn launch_directly(&mut self, queue: &Rc<CommandQueue<Q>>, launch: impl FnOnce() -> bool) -> bool {
        // The replays of one batch can fill a queue, although the device has long finished the first of them.
        if queue.is_deep() && self.backlogs.get(&queue.key).is_some_and(|it| !it.tasks.holds_any()) {
            self.advance();
        }
        let facts = CommandFacts { kind: Kind::Launch, observer: Observer::Nobody, is_tracked: false };
        if rules::event_need(facts, queue.facts()) != EventNeed::None
            || queue.is_deep()
            || self.unfinished_zeroing(queue.driver.context()).is_some()
        {
            return false;
        }
        let backlog = self.backlogs.entry(queue.key).or_insert_with(|| Backlog::new(queue.clone()));
        backlog.activate(&mut self.active);
        let is_taken = !backlog.tasks.holds_any() && queue.has_access(false) && launch();
        if is_taken {
            backlog.tasks.note_submitted();
            queue.since_event.update(|commands| commands + 1);
            queue.note_submitted(true, None);
        }
        is_taken
    }

    /// Gives new memory its zeros or contents with `work`, on an in-order queue of the worker's own. All later commands of the queue's
    /// context wait for it.
    pub fn zero(&mut self, queue: Rc<CommandQueue<Q>>, work: Work<Q>) -> ClResult<Preparation<Q::Event>> {
        let (context, task) = (queue.driver.context(), Task::of_worker(&queue, work)?);
        let event = task.event.clone();
        self.add(queue, task, false)?;
        self.zeroing.retain(|(other, event)| *other != context && !event.is_finished());
        self.zeroing.push((context, event.clone()));
        Ok(Preparation(event))
    }

    fn unfinished_zeroing(&mut self, context: u64) -> Option<Rc<EventState<Q::Event>>> {
        self.zeroing.retain(|(_, event)| !event.is_finished());
        self.zeroing.iter().find(|(other, _)| *other == context).map(|(_, event)| event.clone())
    }

    /// Has a command of `queue` wait for a fence, where a third queue's kernels could hold up the zeroing's own events.
    fn fence_zeroing(&self, zeroing: &EventState<Q::Event>, queue: QueueKey) {
        let mut busy = self.active.iter().chain(self.unwatched.keys());
        if zeroing.lacks_fence()
            && busy.any(|&key| key != queue && Some(key) != zeroing.queue)
            && let Some(backlog) = zeroing.queue.and_then(|own| self.backlogs.get(&own))
            && let Some(fence) = backlog.queue.driver.fence()
        {
            zeroing.set_fence(fence.into());
            backlog.queue.flush();
        }
    }

    fn add(&mut self, queue: Rc<CommandQueue<Q>>, task: Task<Q>, needs_reply: bool) -> ClResult {
        let backlog = self.backlogs.entry(queue.key).or_insert_with(|| Backlog::new(queue));
        backlog.activate(&mut self.active);
        backlog.tasks.add(task, needs_reply, &mut self.session)
    }

    /// Fails the event of a command that was refused while the client was not waiting for a reply.
    pub fn fail(&mut self, event: Id, status: i32) {
        let has_room = self.session.events.len() < 2 * HELD;
        if let Entry::Vacant(entry) = self.session.events.entry(event) {
            if has_room {
                entry.insert(EventState::failed(status));
            }
            let done = Done { event: Some(event), status, ..Done::default() };
            self.session.notices.push(Body::Done(done), Urgency::Awaited);
        }
    }

    pub fn create_user_event(&mut self, id: Option<Id>) -> ClResult {
        let id = id.filter(|id| !self.session.events.contains_key(id)).ok_or(CL_INVALID_VALUE)?;
        self.within_limit(self.session.events.len() + 1, HELD, "events")?;
        self.session.events.insert(id, EventState::of_user());
        self.unset_user_events += 1;
        Ok(())
    }

    pub fn set_user_event(&mut self, id: Option<Id>, status: i32) -> ClResult {
        let (id, SessionState { events, woken, .. }) = (id.ok_or(CL_INVALID_EVENT)?, &mut self.session);
        let event = events.get(&id).filter(|event| event.is_unset_user_event()).ok_or(CL_INVALID_EVENT)?;
        ensure(status <= CL_COMPLETE, CL_INVALID_VALUE)?;
        event.finish(status, woken);
        self.unset_user_events -= 1;
        if status == CL_COMPLETE {
            events.remove(&id);
        }
        Ok(())
    }

    /// Makes the event that the launches of a predicted build wait for, until `finish_build`.
    pub fn start_build(&mut self, event: Id) -> ClResult {
        self.create_user_event(Some(event)).map(|()| self.builds += 1)
    }

    pub fn finish_build(&mut self, event: Id) {
        self.builds -= 1;
        // This fails only for a client that has set or released the event itself.
        let _ = self.set_user_event(Some(event), CL_COMPLETE);
    }

    /// Notes that the client is ready for the chunks of a deferred read.
    pub fn fetch(&mut self, event: Option<Id>) -> ClResult {
        let event = event.and_then(|id| self.session.events.get(&id)).ok_or(CL_INVALID_EVENT)?;
        event.is_fetched.set(true);
        Ok(())
    }

    /// Has a quiet command's `Done` notice sent without delay, whether or not the command has finished yet.
    pub fn request_report(&mut self, event: Option<Id>) -> ClResult {
        match self.session.events.get(&event.ok_or(CL_INVALID_EVENT)?) {
            Some(event) if !event.is_finished() => {
                event.urgency.set(Urgency::Awaited);
                if let Some(backlog) = event.queue.and_then(|queue| self.backlogs.get_mut(&queue)) {
                    backlog.tasks.note_awaited();
                }
            }
            _ => self.session.notices.request_report(),
        }
        Ok(())
    }

    pub fn release_event(&mut self, id: Id) {
        self.session.events.remove(&id);
    }

    /// Submits commands that have become ready and reaps those that have finished, with a bound on the work.
    /// Returns whether anything changed.
    pub fn advance(&mut self) -> bool {
        (0..PASSES).take_while(|_| self.pass()).count() > 0
    }

    /// Whether the last `advance` did all that there was to do.
    pub fn is_settled(&self) -> bool {
        !self.session.moved
    }

    /// Returns whether anything changed.
    fn pass(&mut self) -> bool {
        self.session.moved = false;
        self.devices.start_pass();
        for event in std::iter::from_fn(|| self.session.woken.pop()).take(PASS_TASKS) {
            if let Some(backlog) = event.queue.and_then(|queue| self.backlogs.get_mut(&queue)) {
                backlog.tasks.wake(event.position.get());
                backlog.activate(&mut self.active);
            } else if event.queue.is_none() {
                self.watches.review(event.position.get());
            }
        }
        self.session.has_several_busy_queues =
            self.active.len() > 1 || self.unwatched.keys().any(|key| Some(key) != self.active.first());
        self.active.retain(|&key| {
            let Entry::Occupied(mut backlog) = self.backlogs.entry(key) else { return false };
            let stays_active = backlog.get_mut().advance(&mut self.session);
            let queue = &backlog.get().queue;
            self.devices.note_visited(queue);
            if !stays_active && (queue.is_gpu || queue.pace.get().is_some()) && queue.has_forgotten_commands()
            {
                self.unwatched.insert(key, Rc::downgrade(queue));
            } else if !self.unwatched.is_empty() {
                self.unwatched.remove(&key);
            }
            if backlog.get().tasks.is_empty() {
                backlog.remove().queue.pace.get().inspect(|pace| pace.note_idle());
                return false;
            }
            stays_active
        });
        self.session.moved |= self.devices.end_pass() || !self.session.woken.is_empty();
        self.session.moved
    }

    fn active_backlogs(&self) -> impl Iterator<Item = &Backlog<Q>> {
        self.active.iter().filter_map(|key| self.backlogs.get(key))
    }

    /// Tells the client of commands that the device has started.
    pub fn note_started(&mut self) {
        for key in &self.active {
            self.backlogs.entry(*key).and_modify(|backlog| backlog.tasks.note_started(&mut self.session));
        }
    }

    /// Has the driver wake `waker` when there is next something to do. Returns whether any command is running, or
    /// waits for a turn.
    pub fn request_callbacks(&mut self, waker: &Waker) -> bool {
        let wake_for = if self.is_full() { WakeFor::AnyTask } else { WakeFor::AwaitedTask };
        for key in &self.active {
            self.backlogs.entry(*key).and_modify(|backlog| backlog.tasks.request_callbacks(waker, wake_for));
        }
        self.devices.request_callbacks(waker);
        self.is_running() || self.devices.are_occupied() || self.devices.are_wanted()
    }

    /// Whether the driver has a command whose end the schedule waits for.
    pub fn is_running(&self) -> bool {
        self.active_backlogs().any(|backlog| backlog.tasks.is_running())
    }

    /// Whether the driver is known to have no unfinished command.
    pub fn is_idle(&self) -> bool {
        let is_at_rest =
            |backlog: &Backlog<Q>| !backlog.tasks.is_running() && !backlog.queue.has_forgotten_commands();
        self.unwatched.values().all(|queue| queue.strong_count() == 0)
            && self.active_backlogs().all(is_at_rest)
    }

    /// Puts a marker after the commands that have been forgotten, so that `is_idle` will come to hold. A queue in which
    /// others are held has to do without. Returns whether it added any.
    pub fn watch_forgotten(&mut self) -> bool {
        let is_free = |key: &QueueKey, _: &mut _| !self.backlogs.contains_key(key);
        let queues: Vec<_> =
            self.unwatched.extract_if(is_free).filter_map(|(_, queue)| queue.upgrade()).collect();
        let has_any = !queues.is_empty();
        for queue in queues {
            // A queue that takes no marker is not running anything either.
            let marker = Task::of_worker(&queue, Work::Marker(Marker::default()));
            if marker.and_then(|marker| self.add(queue.clone(), marker, false)).is_err() {
                queue.since_event.set(0);
            }
        }
        has_any
    }

    /// Makes it a session whose queues are paced. Call it before the first is made.
    pub fn start_pacing(&mut self) {
        self.is_stopped.get_or_insert_default();
    }

    /// Notes that a queue is the program's, and not one of the worker's own.
    pub fn adopt(&mut self, queue: &CommandQueue<Q>) {
        queue
            .occupancy
            .get_or_init(|| Occupancy::new(self.devices.share(queue.driver.meter().device).clone()));
        self.is_stopped.as_ref().inspect(|&is_stopped| _ = queue.pace.set(Pace::new(is_stopped.clone())));
    }

    /// Takes the front's word on the device whose meter has this index.
    pub fn set_access(&mut self, device: usize, access: Access) {
        self.devices.share(device).set_access(access);
    }

    /// While they are stopped, paced queues give the driver no command that it has not begun.
    pub fn stop_queues(&mut self, stops: bool) {
        if self.is_stopped.as_ref().is_some_and(|is_stopped| is_stopped.replace(stops)) && !stops {
            self.visit_all();
        }
    }

    /// Whether a new command could still be held when a snapshot is taken.
    pub fn may_hold(&self) -> bool {
        self.is_stopped.is_some() || self.unset_user_events > self.builds
    }

    /// What is left, if no task can move on by itself. Commands that have been forgotten may still be running: see
    /// [`Self::mark_ends`].
    pub fn at_rest(&self, rest: Rest) -> Option<Held> {
        let is_turn_ending = matches!(self.session.turn, Turn::Finished | Turn::Searching);
        let will_go_on = self.is_running() || self.builds > 0 || is_turn_ending || self.devices.are_wanted();
        if !self.is_settled() || will_go_on {
            return None;
        }
        let (mut tasks, mut has_work) = (Vec::new(), false);
        for backlog in self.backlogs.values() {
            let may_be_next = if backlog.queue.is_in_order() { 1 } else { usize::MAX };
            has_work |= backlog.tasks.all().take(may_be_next).any(|task| !task.is_blocked());
            for task in backlog.tasks.all().filter(|task| !task.is_own_held_marker()) {
                tasks.push(task.at_rest(&backlog.queue, rest)?);
            }
        }
        Some(Held { has_work, ..Held::new(tasks, &self.session.events) })
    }

    /// Whether a command has got past one that has failed, and cannot finish before that does. It can then neither be
    /// reported nor run again elsewhere.
    pub fn is_stuck_behind_failure(&self) -> bool {
        let is_stuck = |backlog: &Backlog<Q>| {
            backlog.tasks.all().any(Task::is_doomed) && backlog.tasks.all().any(Task::has_stalled)
        };
        self.is_settled() && self.backlogs.values().any(is_stuck)
    }

    /// Returns events that finish when the commands that have been forgotten do.
    pub fn mark_ends(&self) -> ClResult<Vec<Q::Event>> {
        let mut ends = Vec::new();
        for queue in self.queues.iter().filter_map(Weak::upgrade).filter(|it| it.has_forgotten_commands()) {
            ends.extend(queue.driver.marker(EventArgs { wait_list: &[], with_event: true })?);
            queue.flush();
        }
        Ok(ends)
    }

    /// Has all notices sent, after a search of all twinned memory.
    pub fn report_all(&mut self) {
        self.session.notices.note_written(Written { spans: Vec::new(), kinds: u32::MAX });
        self.session.notices.request_report();
    }

    pub fn bulk(&self) -> &Arc<Bulk> {
        &self.session.bulk
    }

    /// Whether the session has made a queue on a device other than the CPU.
    pub fn has_gpu(&self) -> bool {
        self.has_gpu
    }

    /// Whether a device other than the CPU has commands whose events can be polled.
    pub fn awaits_gpu(&self) -> bool {
        self.active_backlogs().any(|backlog| backlog.queue.is_gpu)
    }

    /// Whether the worker should stop reading commands for now.
    pub fn is_full(&self) -> bool {
        // It may wait only for the device or a build, because any other held command may need a later command to go on.
        (self.session.load > LOAD && self.is_running())
            || (self.session.load + self.session.tasks > LOAD
                && (self.builds > 0 || self.devices.are_wanted()))
    }

    pub fn has_due_notices(&self) -> bool {
        self.session.notices.are_due()
    }

    /// Moves the pending notices to `out` if they are due, and returns what to search before they are sent.
    pub fn take_notices(&mut self, out: &mut Vec<PendingNotice>) -> Written {
        self.session.turn.step(Turn::Finished, Turn::Searching);
        self.session.notices.take(out)
    }

    /// Has the commands that may write twinned memory take turns from now on. The caller must then `note_searched`.
    pub fn start_turns(&mut self) {
        self.session.turn.step(Turn::Unused, Turn::Free);
    }

    /// Notes that the search that `take_notices` has asked for is over.
    pub fn note_searched(&mut self) {
        if self.session.turn.step(Turn::Searching, Turn::Free) {
            self.visit_all();
        }
    }

    /// Has the next pass look at every queue, for something that wakes no command in particular.
    fn visit_all(&mut self) {
        for backlog in self.backlogs.values_mut() {
            backlog.activate(&mut self.active);
        }
        self.session.moved = true;
    }
}
