//! Tests of the schedule as a whole, over a driver whose commands finish when the test says so.

use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::extent::Extent;
use telecl_proto::limits::{CHUNK_BYTES, WAIT_LIST};
use telecl_proto::link::lane::{Encoder, Endpoint};
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Done, Id, Marker, Pull, Reply};

use super::mock_driver::{INVALID, Mock, Queue, TOO_LARGE};
use super::*;
use crate::worker::bulk::Bulk;

const IN_ORDER: u64 = 0;
const OUT_OF_ORDER: u64 = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
const USER_EVENT: u64 = 100;

fn id(low: u64) -> Id {
    Id { high: 0, low }
}

fn args(event: u64, waits: &[u64]) -> EnqueueArgs {
    EnqueueArgs {
        event: Some(id(event)),
        wait_for: waits.iter().copied().map(id).collect(),
        ..Default::default()
    }
}

struct Test {
    schedule: Schedule<Queue>,
    mock: Rc<Mock>,
    bulk: Arc<Bulk>,
}

impl Test {
    fn new() -> Self {
        let bulk = Arc::new(Bulk::new(Waker::noop().clone(), |_| {}, None).unwrap());
        let mut schedule = Schedule::new(bulk.clone(), |_, _| {});
        schedule.create_user_event(Some(id(USER_EVENT))).unwrap();
        Self { schedule, mock: Rc::default(), bulk }
    }

    fn queue_in(&mut self, context: u64, flags: u64) -> Rc<CommandQueue<Queue>> {
        self.schedule.add_queue(id(0), Queue { mock: self.mock.clone(), context }, flags)
    }

    fn queue(&mut self, flags: u64) -> Rc<CommandQueue<Queue>> {
        self.queue_in(0, flags)
    }

    fn try_launch(
        &mut self,
        queue: &Rc<CommandQueue<Queue>>,
        name: &'static str,
        args: EnqueueArgs,
    ) -> ClResult {
        self.schedule.enqueue(queue.clone(), Work::Launch(name), args)
    }

    fn launch(&mut self, queue: &Rc<CommandQueue<Queue>>, name: &'static str, args: EnqueueArgs) {
        self.try_launch(queue, name, args).unwrap();
    }

    fn set_user_event(&mut self, status: i32) {
        self.schedule.set_user_event(Some(id(USER_EVENT)), status).unwrap();
    }

    /// Describes the driver's commands. One that has an event is starred, and its wait list is in brackets.
    fn submitted(&mut self) -> String {
        while self.schedule.advance() {}
        let commands = self.mock.commands.borrow();
        let described = commands.iter().map(|command| {
            let waits = if command.wait_list.is_empty() {
                String::new()
            } else {
                format!("[{}]", command.wait_list.join(","))
            };
            format!("{}{}{waits}", command.name, if command.has_event { "*" } else { "" })
        });
        described.collect::<Vec<_>>().join(" ")
    }

    fn finish(&self, name: &str, status: i32) {
        self.mock.commands.borrow().iter().filter(|it| it.name == name).for_each(|it| it.status.set(status));
    }

    fn notices(&mut self) -> Vec<Body> {
        while self.schedule.advance() {}
        let mut notices = Vec::new();
        self.schedule.take_notices(&mut notices);
        notices.into_iter().map(|notice| notice.body).collect()
    }

    fn dones(&mut self) -> Vec<Done> {
        self.notices()
            .into_iter()
            .filter_map(|body| if let Body::Done(done) = body { Some(done) } else { None })
            .collect()
    }

    /// The event and status of each new `Done` notice.
    fn finished(&mut self) -> Vec<(u64, i32)> {
        self.dones().iter().map(|done| (done.event.unwrap().low, done.status)).collect()
    }
}

#[test]
fn a_user_event_holds_back_an_in_order_queue_but_not_an_out_of_order_one() {
    for (flags, before, after) in [(IN_ORDER, "", "a* b*"), (OUT_OF_ORDER, "b*", "b* a*")] {
        let mut test = Test::new();
        let queue = test.queue(flags);
        test.launch(&queue, "a", args(1, &[USER_EVENT]));
        test.launch(&queue, "b", args(2, &[]));
        assert_eq!(test.submitted(), before);
        test.set_user_event(CL_COMPLETE);
        assert_eq!(test.submitted(), after);
    }
}

#[test]
fn notices_follow_the_order_of_dependencies_whatever_the_driver_reports_first() {
    let mut test = Test::new();
    let (first, second) = (test.queue(IN_ORDER), test.queue(IN_ORDER));
    test.launch(&first, "a", args(1, &[]));
    test.launch(&first, "b", args(2, &[1]));
    test.launch(&second, "c", args(3, &[2]));
    assert_eq!(test.submitted(), "a* b* c*[b]");
    test.finish("c", CL_COMPLETE);
    test.finish("b", CL_COMPLETE);
    assert_eq!(test.finished(), []);
    test.finish("a", CL_COMPLETE);
    assert_eq!(test.finished(), [(1, 0), (2, 0), (3, 0)]);
}

#[test]
fn a_failure_passes_through_wait_lists_and_spares_the_rest_of_the_queue() {
    let mut test = Test::new();
    let queue = test.queue(IN_ORDER);
    test.launch(&queue, "a", args(1, &[USER_EVENT]));
    test.launch(&queue, "b", args(2, &[1]));
    test.launch(&queue, "c", args(3, &[]));
    test.set_user_event(-7);
    assert_eq!(test.submitted(), "c*");
    test.finish("c", CL_COMPLETE);
    let failed = CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    assert_eq!(test.finished(), [(1, failed), (2, failed), (3, 0)]);
}

#[test]
fn a_barrier_follows_all_earlier_commands_and_precedes_all_later_ones() {
    let mut test = Test::new();
    let queue = test.queue(OUT_OF_ORDER);
    test.launch(&queue, "a", args(1, &[]));
    test.launch(&queue, "b", args(2, &[USER_EVENT]));
    let barrier = Work::Marker(Marker { after_all: true, barrier: true });
    test.schedule.enqueue(queue.clone(), barrier, EnqueueArgs::default()).unwrap();
    test.launch(&queue, "c", args(3, &[]));
    assert_eq!(test.submitted(), "a*");
    test.set_user_event(CL_COMPLETE);
    assert_eq!(test.submitted(), "a* b* marker*[a,b] c*[marker]");
}

#[test]
fn launches_that_nobody_observes_share_one_event() {
    let mut test = Test::new();
    let queue = test.queue(IN_ORDER);
    test.launch(&queue, "a", EnqueueArgs { observer: Observer::Nobody, ..args(1, &[]) });
    test.launch(&queue, "b", EnqueueArgs { observer: Observer::Nobody, ..args(2, &[]) });
    assert_eq!((&*test.submitted(), test.finished()), ("a b marker*", vec![]));
    test.finish("marker", CL_COMPLETE);
    assert_eq!(test.finished(), [(1, 0), (2, 0)]);
}

#[test]
fn a_quiet_command_gets_a_callback_only_once_the_client_awaits_it() {
    let mut test = Test::new();
    let queue = test.queue(IN_ORDER);
    test.launch(&queue, "a", EnqueueArgs { urgency: Urgency::Quiet, ..args(1, &[]) });
    let has_callback = |test: &mut Test| {
        test.schedule.advance();
        assert!(test.schedule.request_callbacks(Waker::noop()));
        test.mock.commands.borrow()[0].callback.borrow().is_some()
    };
    assert!(!has_callback(&mut test));
    test.schedule.request_report(Some(id(1))).unwrap();
    assert!(has_callback(&mut test));
}

#[test]
fn commands_wait_for_the_zeroing_of_their_own_context_only() {
    let mut test = Test::new();
    let (own, same, other) =
        (test.queue_in(1, IN_ORDER), test.queue_in(1, IN_ORDER), test.queue_in(2, IN_ORDER));
    let fill = Work::Fill { to: Extent::linear(4).unwrap(), pattern: Bytes::from_static(&[0]) };
    test.schedule.zero(own, fill).unwrap();
    test.launch(&same, "a", args(1, &[]));
    test.launch(&other, "b", args(2, &[]));
    test.finish("fill", CL_COMPLETE);
    test.schedule.advance();
    test.launch(&same, "c", args(3, &[]));
    assert_eq!(test.submitted(), "fill* a*[fill] b* c*");
}

#[test]
fn a_deferred_read_is_pulled_then_fetched_and_finishes_when_the_lanes_have_its_chunks() {
    let mut test = Test::new();
    let queue = test.queue(IN_ORDER);
    test.launch(&queue, "a", EnqueueArgs::default());
    let read = Download::new(Extent::linear(CHUNK_BYTES + 1).unwrap(), None, Start::Deferred);
    test.schedule.enqueue(queue, Work::Download(read), args(1, &[])).unwrap();
    assert_eq!((&*test.submitted(), test.notices()), ("a marker*", vec![]));

    test.finish("marker", CL_COMPLETE);
    assert_eq!(test.notices(), [Body::Pull(Pull { event: Some(id(1)) })]);
    assert_eq!(test.submitted(), "a marker*");
    test.schedule.fetch(Some(id(1))).unwrap();
    assert_eq!(test.submitted(), "a marker* read* read*");

    test.finish("read", CL_COMPLETE);
    for _ in 0..2 {
        assert_eq!(test.finished(), []);
        assert!(test.bulk.next_chunk(&mut Encoder::default()).is_some());
    }
    assert_eq!(test.dones(), [Done { event: Some(id(1)), chunks: 2, ..Done::default() }]);
}

#[test]
fn an_invalid_launch_that_is_held_is_refused_if_the_client_waits_and_otherwise_fails_later() {
    let mut test = Test::new();
    let queue = test.queue(IN_ORDER);
    let awaited = EnqueueArgs { needs_reply: true, ..args(1, &[USER_EVENT]) };
    assert_eq!(test.try_launch(&queue, INVALID, awaited), Err(CL_INVALID_WORK_GROUP_SIZE));
    test.launch(&queue, INVALID, args(1, &[USER_EVENT]));
    test.set_user_event(CL_COMPLETE);
    assert_eq!(test.finished(), [(1, CL_INVALID_WORK_GROUP_SIZE)]);
}

#[test]
fn a_wait_list_over_the_limit_is_refused() {
    let mut test = Test::new();
    let queue = test.queue(IN_ORDER);
    assert_eq!(test.try_launch(&queue, "a", args(1, &vec![9; WAIT_LIST + 1])), Err(CL_OUT_OF_HOST_MEMORY));
    assert_eq!(test.try_launch(&queue, "a", args(1, &vec![9; WAIT_LIST])), Ok(()));
}

#[test]
fn a_held_command_was_queued_when_it_arrived() {
    let mut test = Test::new();
    let queue = test.queue(CL_QUEUE_PROFILING_ENABLE);
    test.launch(&queue, "a", args(1, &[USER_EVENT]));
    test.mock.now.set(300);
    test.set_user_event(CL_COMPLETE);
    assert_eq!(test.submitted(), "a*");
    test.finish("a", CL_COMPLETE);
    assert_eq!(test.dones()[0].times, [700, 1001, 1002, 1003]);
}

/// Has a launch on each of two queues, on a driver whose events can be late.
fn two_busy_queues(flags: u64) -> (Test, Rc<CommandQueue<Queue>>) {
    let mut test = Test::new();
    test.mock.has_late_events.set(true);
    let (light, heavy) = (test.queue(flags), test.queue(OUT_OF_ORDER));
    test.launch(&light, "light", args(1, &[]));
    assert_eq!(test.submitted(), "light*", "a queue that is alone needs no fence");
    test.launch(&heavy, "heavy", args(2, &[]));
    (test, light)
}

#[test]
fn a_fence_stands_for_the_late_events_before_it_and_for_no_later_one() {
    let (mut test, light) = two_busy_queues(IN_ORDER);
    assert_eq!(test.submitted(), "light* heavy* fence*");
    test.launch(&light, "later", args(3, &[]));
    assert_eq!(test.finished(), []);
    test.finish("fence", CL_COMPLETE);
    assert_eq!(test.finished(), [(1, CL_COMPLETE)]);
    assert_eq!(test.submitted(), "light* heavy* fence* later* fence*");
}

#[test]
fn a_fence_hides_no_failure_and_one_that_fails_shows_nothing() {
    for (fence, launch, finished) in [(CL_COMPLETE, -5, &[(1, -5)][..]), (-5, CL_RUNNING, &[])] {
        let (mut test, _light) = two_busy_queues(IN_ORDER);
        test.submitted();
        test.finish("fence", fence);
        test.finish("light", launch);
        assert_eq!(test.finished(), finished);
    }
}

#[test]
fn a_command_waits_for_new_memorys_fence_only_while_a_third_queue_is_busy() {
    for (is_busy, expected) in
        [(false, "fill* a*[fill] b*[fill]"), (true, "heavy* fill* fence* a*[fence] b*[fence]")]
    {
        let mut test = Test::new();
        test.mock.has_late_events.set(true);
        let (own, light, heavy) = (test.queue(IN_ORDER), test.queue(IN_ORDER), test.queue(IN_ORDER));
        if is_busy {
            test.launch(&heavy, "heavy", args(2, &[]));
        }
        let fill = Work::Fill { to: Extent::linear(4).unwrap(), pattern: Bytes::from_static(&[0]) };
        test.schedule.zero(own, fill).unwrap();
        test.launch(&light, "a", args(1, &[]));
        test.launch(&light, "b", args(3, &[]));
        let submitted = test.submitted();
        assert!(submitted.starts_with(expected), "{submitted}");
    }
}

#[test]
fn an_out_of_order_queue_gets_a_fence_only_when_the_program_has_it_run_dry() {
    let (mut test, light) = two_busy_queues(OUT_OF_ORDER);
    assert_eq!(test.submitted(), "light* heavy*");
    test.schedule.enqueue(light.clone(), Work::Finish, args(3, &[])).unwrap();
    assert!(test.submitted().ends_with(" fence*"));
    test.launch(&light, "later", args(4, &[]));
    assert_eq!(test.finished(), []);
    test.finish("fence", CL_COMPLETE);
    assert_eq!(test.finished(), [(1, CL_COMPLETE), (3, CL_COMPLETE)]);
}

#[test]
fn an_out_of_order_queues_barrier_waits_for_no_late_event() {
    let (mut test, light) = two_busy_queues(OUT_OF_ORDER);
    let barrier = Work::Marker(Marker { after_all: true, barrier: true });
    test.schedule.enqueue(light.clone(), barrier, args(3, &[])).unwrap();
    assert_eq!(test.submitted(), "light* heavy* fence* fence*");
    test.finish("fence", CL_COMPLETE);
    assert_eq!(test.finished(), [(1, CL_COMPLETE), (3, CL_COMPLETE)]);
}

#[test]
fn no_fence_lands_between_two_commands_that_follow_a_barrier() {
    let (mut test, light) = two_busy_queues(OUT_OF_ORDER);
    let barrier = Work::Marker(Marker { after_all: true, barrier: true });
    test.schedule.enqueue(light.clone(), barrier, args(3, &[])).unwrap();
    test.launch(&light, "later", args(4, &[]));
    assert_eq!(test.submitted(), "light* heavy* fence* later*[fence]");
}

#[test]
fn a_profiled_launch_waits_for_its_own_event() {
    assert_eq!(two_busy_queues(CL_QUEUE_PROFILING_ENABLE).0.submitted(), "light* heavy*");
}

impl Test {
    fn shared_queue(&mut self, flags: u64, access: Access) -> Rc<CommandQueue<Queue>> {
        let queue = self.queue(flags);
        self.schedule.adopt(&queue);
        self.schedule.set_access(0, access);
        queue
    }

    fn demand(&mut self) -> Demand {
        while self.schedule.advance() {}
        self.schedule.devices.demand(0)
    }

    fn pass_millis(&mut self, millis: u64) {
        self.mock.now.update(|now| now + millis * 1_000_000);
    }
}

#[test]
fn work_waits_for_the_sessions_turn_and_then_goes_a_little_at_a_time() {
    for flags in [IN_ORDER, OUT_OF_ORDER] {
        let mut test = Test::new();
        let queue = test.shared_queue(flags, Access::Closed);
        ["a", "b", "c"].into_iter().for_each(|name| test.launch(&queue, name, EnqueueArgs::default()));
        assert_eq!((test.submitted().as_str(), test.demand()), ("", Demand::Waiting));
        assert!(test.schedule.at_rest(Rest::Gated).is_none());
        test.schedule.set_access(0, Access::Open);
        assert_eq!((test.submitted().as_str(), test.demand()), ("a* b*", Demand::Running));
        test.finish("a", CL_COMPLETE);
        assert!(test.submitted().starts_with("a* b* c"));
        test.pass_millis(1);
        test.demand();
        ["b", "c", "marker"].into_iter().for_each(|name| test.finish(name, CL_COMPLETE));
        assert_eq!(test.demand(), Demand::Idle);
    }
}

#[test]
fn a_contended_queue_of_slow_launches_gets_one_more_for_each_that_ends() {
    let mut test = Test::new();
    let (queue, names) = (test.shared_queue(IN_ORDER, Access::Open), ["a", "b", "c", "d", "e", "f"]);
    names.into_iter().for_each(|name| test.launch(&queue, name, EnqueueArgs::default()));
    for (finished, name) in names.into_iter().enumerate().take(4) {
        assert_eq!(test.submitted().split(' ').count(), finished + 2);
        test.pass_millis(5);
        test.finish(name, CL_COMPLETE);
    }
}

#[test]
fn the_end_of_a_launch_without_an_event_is_seen_also_ahead_of_a_held_command() {
    let mut test = Test::new();
    let queue = test.shared_queue(IN_ORDER, Access::Alone);
    test.launch(&queue, "a", EnqueueArgs::default());
    test.launch(&queue, "b", args(1, &[USER_EVENT]));
    assert_eq!((test.submitted().as_str(), test.demand()), ("a", Demand::Running));
    test.pass_millis(1);
    assert_eq!(test.submitted(), "a marker*");
    test.finish("marker", CL_COMPLETE);
    assert_eq!(test.demand(), Demand::Idle);
}

#[test]
fn a_queue_goes_on_without_a_turn_while_another_is_stuck() {
    let mut test = Test::new();
    let [first, second] = [(); 2].map(|()| test.shared_queue(IN_ORDER, Access::Open));
    test.launch(&first, "a", EnqueueArgs::default());
    test.schedule.set_access(0, Access::Closed);
    test.launch(&second, "b", EnqueueArgs::default());
    test.pass_millis(500);
    assert_eq!((test.submitted().as_str(), test.demand()), ("a*", Demand::RunningLong));
    test.pass_millis(600);
    test.demand();
    assert_eq!(test.submitted(), "a* b*");
}

#[test]
fn a_call_that_waits_for_its_turn_is_answered_with_the_drivers_verdict() {
    for (name, code) in [("a", 0), (TOO_LARGE, CL_OUT_OF_RESOURCES)] {
        let mut test = Test::new();
        let queue = test.shared_queue(IN_ORDER, Access::Closed);
        test.launch(&queue, name, EnqueueArgs { needs_reply: true, call: Some(7), ..args(1, &[]) });
        assert_eq!(test.notices(), []);
        test.schedule.set_access(0, Access::Open);
        assert_eq!(test.notices(), [Body::Reply(Reply { call: 7, code, value: None })]);
        test.finish(name, CL_COMPLETE);
        assert_eq!(test.finished().len(), usize::from(code == 0));
    }
}

#[test]
fn a_call_waits_for_its_turn_only_for_a_moment_and_not_in_a_stopped_queue() {
    for (flags, stops) in [(IN_ORDER, false), (IN_ORDER, true), (OUT_OF_ORDER, false), (OUT_OF_ORDER, true)] {
        let mut test = Test::new();
        test.schedule.start_pacing();
        let queue = test.shared_queue(flags, Access::Closed);
        test.launch(&queue, "a", EnqueueArgs { needs_reply: true, call: Some(7), ..args(1, &[]) });
        assert_eq!(test.notices(), []);
        if stops {
            test.schedule.stop_queues(true)
        } else {
            test.pass_millis(300)
        }
        assert_eq!(test.notices(), [Body::Reply(Reply { call: 7, code: 0, value: None })]);
        assert_eq!(test.submitted(), "");
    }
}
