//! The machine alone, with a worker played by hand. `tests/simulation` joins it to the real one.

use std::sync::Arc;

use prost::Message;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::link::frame;
use telecl_proto::v1::{CommandBatch, Enqueue, Failure, NoticeBatch, Pull, Release};

use super::outbox::{BATCH_BYTES, BRIEF, BRIEF_BURSTS, LINGER, NETWORK_GAP, SHORT_TICK, TICK};
use super::*;
use crate::host::{HostPtr, Pages};

const QUEUE: Id = Id { high: 1, low: 0 };

fn event(low: u64) -> Id {
    Id { high: 0, low }
}

fn release() -> Body {
    Body::Release(Release { id: Some(event(9)) })
}

fn done(low: u64, chunks: u64) -> notice::Body {
    notice::Body::Done(Done { event: Some(event(low)), chunks, ..Done::default() })
}

fn memory(len: usize) -> HostRegion {
    HostPtr::of_pages(Pages::anywhere(len).unwrap()).bytes(len).unwrap()
}

struct Harness {
    machine: Machine<u64>,
    start: Instant,
    batches_received: u64,
}

impl Harness {
    fn new() -> Self {
        let start = Instant::now();
        let mut machine = Machine::new(Duration::from_secs(15), None, start);
        machine.connect(Medium::Network, start);
        assert!(machine.poll_transmit().is_some(), "a connection begins with a receipt");
        Self { machine, start, batches_received: 0 }
    }

    fn track(&mut self, low: u64, transfer: Option<(Direction, HostRegion)>) -> Option<Arc<Transfer>> {
        let payload =
            transfer.map(|(direction, region)| Payload { direction, region, tracking: None, diff: None });
        let transfer = payload.map(|payload| Transfer::new(event(low), QUEUE, payload));
        assert!(
            self.machine
                .track(event(low), Tracked { data: low, transfer: transfer.clone(), gate: None })
                .is_none()
        );
        transfer
    }

    fn receive(&mut self, bodies: impl IntoIterator<Item = notice::Body>) -> Result<(), Fatal> {
        self.batches_received += 1;
        let notices = bodies.into_iter().map(|body| Notice { body: Some(body) }).collect();
        let message =
            NoticeBatch { sequence: self.batches_received, acknowledged: 0, notices }.encode_to_vec();
        self.machine.receive(Batch::decode(message.into())?, 0)
    }

    /// The commands that finish now, each with its status.
    fn finished(&mut self) -> Vec<(u64, i32)> {
        let events = std::iter::from_fn(|| self.machine.poll_action().unwrap());
        let finished = |event| match event {
            Action::Finished { command, status, .. } => Some((command.data, status)),
            _ => None,
        };
        events.filter_map(finished).collect()
    }

    /// The number of commands in each batch that leaves now.
    fn sent(&mut self) -> Vec<usize> {
        let frames = std::iter::from_fn(|| self.machine.poll_transmit());
        frames.map(|it| CommandBatch::decode(frame::message(&it)).unwrap().commands.len()).collect()
    }

    /// Enqueues a command for the device, and gives the batches that then leave.
    fn launch_at(&mut self, time: Duration) -> Vec<usize> {
        self.machine.post(release()).unwrap();
        self.machine.offer(self.start + time);
        self.sent()
    }

    fn at(&mut self, time: Duration) -> Option<Stall> {
        self.machine.handle_timeout(self.start + time, false)
    }
}

#[test]
fn an_open_batch_leaves_at_the_next_tick_and_then_the_timer_rests() {
    let mut it = Harness::new();
    it.machine.post(release()).unwrap();
    assert!(it.machine.take_timer_change());
    it.at(Duration::ZERO);
    it.machine.post(release()).unwrap();
    assert_eq!((it.sent(), it.machine.take_timer_change(), it.machine.timeout()), (vec![], false, TICK));
    it.at(TICK);
    assert_eq!(it.sent(), [2]);
    it.at(TICK + LINGER);
    assert_eq!((it.sent(), it.machine.timeout()), (vec![], HEARTBEAT / 2));
}

#[test]
fn a_command_after_a_rest_leaves_at_once_and_starts_no_timer() {
    let mut it = Harness::new();
    for rests in 0..3 {
        assert_eq!((it.launch_at(rests * 5 * TICK), it.machine.take_timer_change()), (vec![1], false));
    }
}

#[test]
fn the_batches_of_a_burst_start_small_and_grow() {
    let mut it = Harness::new();
    let batches: Vec<_> = (0..400).flat_map(|index| it.launch_at(index * NETWORK_GAP / 10)).collect();
    assert_eq!(batches[..3], [1, 10, 10]);
    assert!(batches.is_sorted() && batches.len() < 15, "{batches:?}");
    // After a wait the device is idle again.
    it.machine.flush();
    it.sent();
    assert_eq!(it.launch_at(42 * NETWORK_GAP), [1]);
}

#[test]
fn a_launch_goes_with_its_wait_only_while_the_program_keeps_waiting_at_once() {
    let (mut it, mut now) = (Harness::new(), Duration::ZERO);
    let mut launch_and_wait = |after| {
        now += 2 * NETWORK_GAP;
        let at_the_launch = it.launch_at(now);
        it.machine.post(release()).unwrap();
        it.machine.expect_flush(it.start + now + after);
        it.machine.flush();
        (at_the_launch, it.sent())
    };
    let (apart, together) = ((vec![1], vec![1]), (vec![], vec![2]));
    (0..BRIEF_BURSTS).for_each(|_| assert_eq!(launch_and_wait(BRIEF / 2), apart));
    assert_eq!(launch_and_wait(BRIEF / 2), together);
    assert_eq!(launch_and_wait(BRIEF), together);
    assert_eq!(launch_and_wait(BRIEF / 2), apart);
}

#[test]
fn a_command_that_is_waited_for_starts_no_timer() {
    let mut it = Harness::new();
    it.machine.post(release()).unwrap();
    it.machine.expect_flush(it.start);
    assert!(!it.machine.take_timer_change());
    it.machine.flush();
    it.machine.post(release()).unwrap();
    assert_eq!((it.sent(), it.machine.take_timer_change()), (vec![1], true));
}

#[test]
fn ticks_are_short_for_a_while_after_the_program_has_left_commands_behind() {
    let mut it = Harness::new();
    assert_eq!([it.launch_at(Duration::ZERO), it.launch_at(Duration::ZERO)], [vec![1], vec![]]);
    assert!(it.machine.take_timer_change());
    it.at(Duration::ZERO);
    it.at(TICK);
    assert_eq!((it.sent(), it.machine.timeout()), (vec![1], SHORT_TICK));
    it.at(TICK + LINGER);
    assert_eq!(it.machine.timeout(), HEARTBEAT / 2);
}

#[test]
fn a_full_batch_leaves_at_once() {
    let mut it = Harness::new();
    let frame = std::iter::repeat_with(|| it.machine.post(release()).ok().and(it.machine.poll_transmit()));
    let bytes = frame.take(BATCH_BYTES).flatten().next().unwrap().len();
    assert!((BATCH_BYTES..BATCH_BYTES + 64).contains(&bytes), "{bytes}");
}

#[test]
fn commands_posted_without_a_connection_leave_on_the_next() {
    let mut it = Harness::new();
    it.machine.disconnect();
    it.machine.post(release()).unwrap();
    it.machine.flush();
    assert!(it.sent().is_empty());
    it.machine.connect(Medium::Network, it.start);
    assert_eq!(it.sent(), [0, 1]);
}

#[test]
fn an_idle_session_sends_heartbeats_and_notices_a_silent_worker() {
    let mut it = Harness::new();
    let beats =
        (1..).map(|beat| beat * HEARTBEAT / 2).take_while(|&time| it.at(time).is_none()).count() as u32;
    assert_eq!(beats * HEARTBEAT / 2, STALL);
    assert_eq!(it.sent(), vec![0; beats as usize / 2 + 1], "one heartbeat for each HEARTBEAT");
}

#[test]
fn only_what_follows_a_read_waits_until_its_chunks_are_stored() {
    let mut it = Harness::new();
    let read = it.track(1, Some((Direction::Read, memory(CHUNK_BYTES + 1)))).unwrap();
    (2..=6).for_each(|low| _ = it.track(low, None));
    let enqueue = |it: &mut Harness, low: Option<u64>, queue, awaited: Option<u64>| {
        let (queue, wait_for) = (Some(Id { high: 1, low: queue }), awaited.into_iter().map(event).collect());
        let command = Enqueue { queue, event: low.map(event), wait_for, ..Enqueue::default() };
        it.machine.post(Body::Enqueue(command)).unwrap();
    };
    // Queue 1 follows the read through a command that has no event, queue 2 follows queue 1, and queue 3 is free.
    for (low, queue, awaited) in [
        (Some(1), 0, None),
        (Some(2), 0, None),
        (None, 1, Some(1)),
        (Some(3), 1, None),
        (Some(4), 2, Some(3)),
        (Some(5), 3, None),
    ] {
        enqueue(&mut it, low, queue, awaited);
    }
    it.receive([done(1, 2), done(2, 0), done(3, 0), done(4, 0), done(5, 0)]).unwrap();
    read.store(CHUNK_BYTES, &[], [7][..].into()).unwrap();
    assert_eq!(it.finished(), [(5, CL_COMPLETE)]);
    enqueue(&mut it, Some(6), 3, Some(2));
    it.receive([done(6, 0)]).unwrap();
    assert_eq!(it.finished(), []);
    read.store(0, &[], vec![7; CHUNK_BYTES][..].into()).unwrap();
    assert_eq!(it.finished(), [1, 2, 3, 4, 6].map(|low| (low, CL_COMPLETE)));
}

#[test]
fn a_kernel_finishes_only_once_its_output_is_written() {
    let mut it = Harness::new();
    it.track(1, None);
    it.track(2, None);
    it.receive([done(1, 0), notice::Body::Output("hello".into()), done(2, 0)]).unwrap();
    assert_eq!(it.finished(), [(1, CL_COMPLETE)]);
    it.machine.note_output_written(5);
    assert_eq!(it.finished(), [(2, CL_COMPLETE)]);
}

#[test]
fn a_write_from_memory_that_is_being_read_into_waits_to_be_asked_for() {
    let (mut it, host) = (Harness::new(), memory(16));
    assert_eq!(it.machine.write_direction(&host, false), Direction::Write);
    it.track(1, Some((Direction::Read, host.clone())));
    assert_eq!(it.machine.write_direction(&host, false), Direction::DeferredWrite);
    it.track(2, Some((Direction::DeferredWrite, host)));
    // Its memory is about to be freed, but the read has yet to put its bytes there.
    assert!(it.machine.commands.orphan_write(event(2), false).is_none());
    assert!(it.machine.uploads.next_chunk(Cuts::Regular).is_none());
    let read_done = Done { event: Some(event(1)), data: vec![7; 16].into(), ..Done::default() };
    it.receive([notice::Body::Done(read_done), notice::Body::Pull(Pull { event: Some(event(2)) })]).unwrap();
    assert!(matches!(it.machine.poll_action(), Ok(Some(Action::Finished { .. }))));
    assert!(matches!(it.machine.poll_action(), Ok(Some(Action::Detach(_)))));
    assert!(it.machine.uploads.next_chunk(Cuts::Regular).is_none());
    assert!(matches!(it.machine.poll_action(), Ok(None)));
    assert!(
        matches!(it.machine.uploads.next_chunk(Cuts::Regular), Some(NextChunk::New { piece, .. }) if piece == (0..16))
    );
}

#[test]
fn a_late_failure_is_reported_once_and_to_its_own_queue() {
    let mut it = Harness::new();
    it.receive([-5, -6].map(|code| notice::Body::Failure(Failure { queue: Some(QUEUE), code }))).unwrap();
    let verdicts = [event(1), QUEUE, QUEUE].map(|queue| it.machine.take_late_failure(queue));
    assert_eq!(verdicts, [Ok(()), Err(-5), Ok(())]);
}

#[test]
fn a_lost_session_is_over_only_once_every_command_has_failed() {
    let mut it = Harness::new();
    it.track(1, None);
    let reason = it.receive([notice::Body::Ended("no reason".into())]).unwrap_err();
    assert_eq!(reason.to_string(), "the server ended it: no reason");
    assert!(it.machine.stop() && !it.machine.stop());
    assert_eq!(it.machine.post(release()), Err(LOST));
    it.machine.fail_all();
    assert!(!it.machine.is_over());
    assert_eq!(it.finished(), [(1, LOST)]);
    assert!(it.machine.is_over());
}

#[test]
fn a_reply_to_no_request_is_fatal() {
    let mut it = Harness::new();
    let request = it.machine.request(release()).unwrap();
    let reply = |call| [notice::Body::Reply(Reply { call, ..Reply::default() })];
    it.receive(reply(1)).unwrap();
    assert!(it.finished().is_empty() && it.machine.has_reply(&request));
    assert!(it.receive(reply(2)).is_err());
}

#[test]
fn a_reply_is_seen_only_after_the_refusal_that_explains_it() {
    let mut it = Harness::new();
    let request = it.machine.request(release()).unwrap();
    let reply = notice::Body::Reply(Reply { call: 1, code: -4, value: None });
    it.receive([notice::Body::Refusal("over the quota".into()), reply]).unwrap();
    assert!(matches!(it.machine.poll_action(), Ok(Some(Action::Refusal(_)))));
    assert!(!it.machine.has_reply(&request));
    assert!(it.finished().is_empty() && it.machine.has_reply(&request));
}

#[test]
fn a_command_that_waited_only_for_its_output_completes_though_the_session_is_lost() {
    let mut it = Harness::new();
    it.track(1, None);
    it.track(2, None);
    it.receive([notice::Body::Output("hello".into()), done(1, 0)]).unwrap();
    assert!(it.finished().is_empty() && it.machine.stop());
    it.machine.note_output_written(5);
    assert_eq!(it.finished(), [(1, CL_COMPLETE)]);
    it.machine.fail_all();
    assert_eq!(it.finished(), [(2, LOST)]);
}
