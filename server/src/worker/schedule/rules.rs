//! What a command must wait for, and whether it needs an event from the driver. Each rule is a pure function.

use telecl_proto::v1::Marker;

/// An event costs NVIDIA's driver a third of a launch, so commands that nobody waits for get one only this
/// often. That is enough to tell how far behind the device is.
pub const EVENT_INTERVAL: usize = 128;

/// A GPU's driver is given about this many commands of one queue at a time. With a thousand, NVIDIA's blocks the next
/// call until there is room, which would hold up the other queues.
pub const GPU_DEPTH: usize = 512;

/// Who can tell exactly when a command finishes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Observer {
    /// Nobody can. Only the order of its queue depends on it.
    Nobody,
    /// The program can wait for it, or put it in another queue's wait list.
    #[default]
    Program,
    /// The worker has made it for itself, and later commands wait for it.
    Worker,
}

/// The kinds of work that the rules tell apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Launch,
    CopyOrFill,
    /// A read or a write, for which the driver borrows the worker's memory.
    HostTransfer,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct CommandFacts {
    pub kind: Kind,
    pub observer: Observer,
    /// Whether the worker has anything to do when it finishes: a notice to send, a failure to pass on, memory to
    /// search for changes, or SVM to let go of.
    pub is_tracked: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueFacts {
    pub is_in_order: bool,
    pub is_profiling: bool,
    pub has_time_limit: bool,
    /// How many commands the driver has been given since the last one that had an event.
    pub since_event: usize,
    /// How many there may be. It is [`EVENT_INTERVAL`], unless the queue is paced.
    pub event_interval: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventNeed {
    /// The worker forgets the command as soon as the driver has it.
    None,
    /// The event of any later command of its in-order queue will do.
    Borrowed,
    Own,
}

/// Which event tells the worker that a command has finished.
pub fn event_need(command: CommandFacts, queue: QueueFacts) -> EventNeed {
    let can_borrow = command.observer == Observer::Nobody
        && !queue.is_profiling
        && matches!(command.kind, Kind::Launch | Kind::CopyOrFill);
    let needs_own = (command.is_tracked && !can_borrow)
        || command.observer == Observer::Worker
        || command.kind == Kind::HostTransfer
        || (command.kind == Kind::Launch && queue.has_time_limit)
        || !queue.is_in_order
        || queue.since_event >= queue.event_interval;
    match (needs_own, command.is_tracked) {
        (true, _) => EventNeed::Own,
        (false, true) => EventNeed::Borrowed,
        (false, false) => EventNeed::None,
    }
}

/// Whether the driver must be told of a dependency. An in-order queue keeps its own commands in order anyway.
pub fn is_in_drivers_wait_list(is_in_order: bool, is_of_same_queue: bool) -> bool {
    !(is_in_order && is_of_same_queue)
}

/// Why one command depends on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The program has put the other in its wait list.
    WaitList,
    /// A marker, a barrier or the zeroing of new memory puts the other first.
    Order,
}

/// Whether a command fails because a dependency has this status. Only a wait list passes a failure on.
pub fn inherits_failure(reason: Reason, status: i32) -> bool {
    status < 0 && reason == Reason::WaitList
}

/// The commands of an out-of-order queue that a new one follows, besides its wait list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Predecessors {
    AllEarlier,
    LatestBarrier,
}

/// `marker` is the default for a command that is no marker.
pub fn predecessors(marker: Marker, is_finish: bool) -> Predecessors {
    if marker.after_all || is_finish { Predecessors::AllEarlier } else { Predecessors::LatestBarrier }
}

/// Whether the worker puts a marker of its own ahead of a command in an in-order queue. A transfer in chunks must
/// know when all earlier commands have finished, and the worker has forgotten those that had no event.
pub fn needs_marker_first(is_chunked: bool, since_event: usize) -> bool {
    is_chunked && since_event > 0
}

/// When the bytes of a transfer in chunks may travel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    AtOnce,
    /// Only after all that it waits for has finished, because earlier reads may be filling the host memory that it
    /// uses. The worker then sends a `Pull`. The client answers with chunks for a write, or a `Fetch` for a read.
    Deferred,
}

/// A transfer in chunks whose dependencies are all with the driver.
#[derive(Clone, Copy, Debug)]
pub struct TransferFacts {
    pub start: Start,
    pub direction: Direction,
    pub is_pulled: bool,
    /// Whether all that it waits for has finished, including the earlier commands of its queue.
    pub is_due: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Write,
    Read {
        is_fetched: bool,
        /// Whether it reads only the pages that have been written, and has not yet listed them.
        lacks_page_list: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransferStep {
    Wait,
    Pull,
    Submit,
}

/// What a transfer in chunks does next.
pub fn transfer_step(transfer: TransferFacts) -> TransferStep {
    let is_deferred = transfer.start == Start::Deferred;
    match transfer.direction {
        _ if is_deferred && !transfer.is_pulled && transfer.is_due => TransferStep::Pull,
        _ if is_deferred && !transfer.is_pulled => TransferStep::Wait,
        Direction::Read { is_fetched: false, .. } if is_deferred => TransferStep::Wait,
        Direction::Read { lacks_page_list: true, .. } if !transfer.is_due => TransferStep::Wait,
        _ => TransferStep::Submit,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNSEEN_LAUNCH: CommandFacts =
        CommandFacts { kind: Kind::Launch, observer: Observer::Nobody, is_tracked: false };
    const TRACKED_LAUNCH: CommandFacts = CommandFacts { is_tracked: true, ..UNSEEN_LAUNCH };
    const PLAIN_QUEUE: QueueFacts = QueueFacts {
        is_in_order: true,
        is_profiling: false,
        has_time_limit: false,
        since_event: 0,
        event_interval: EVENT_INTERVAL,
    };

    #[test]
    fn a_launch_that_nobody_observes_gets_no_event_of_its_own() {
        assert_eq!(event_need(UNSEEN_LAUNCH, PLAIN_QUEUE), EventNeed::None);
        assert_eq!(event_need(TRACKED_LAUNCH, PLAIN_QUEUE), EventNeed::Borrowed);
        let last = QueueFacts { since_event: EVENT_INTERVAL - 1, ..PLAIN_QUEUE };
        assert_eq!(event_need(UNSEEN_LAUNCH, last), EventNeed::None);
    }

    #[test]
    fn each_reason_for_an_event_is_enough_by_itself() {
        let cases = [
            (CommandFacts { observer: Observer::Program, ..TRACKED_LAUNCH }, PLAIN_QUEUE),
            (CommandFacts { observer: Observer::Worker, ..UNSEEN_LAUNCH }, PLAIN_QUEUE),
            (CommandFacts { kind: Kind::HostTransfer, ..UNSEEN_LAUNCH }, PLAIN_QUEUE),
            (CommandFacts { kind: Kind::Other, ..TRACKED_LAUNCH }, PLAIN_QUEUE),
            (TRACKED_LAUNCH, QueueFacts { is_profiling: true, ..PLAIN_QUEUE }),
            (UNSEEN_LAUNCH, QueueFacts { has_time_limit: true, ..PLAIN_QUEUE }),
            (UNSEEN_LAUNCH, QueueFacts { is_in_order: false, ..PLAIN_QUEUE }),
            (UNSEEN_LAUNCH, QueueFacts { since_event: EVENT_INTERVAL, ..PLAIN_QUEUE }),
        ];
        for (command, queue) in cases {
            assert_eq!(event_need(command, queue), EventNeed::Own, "{command:?} on {queue:?}");
        }
    }

    #[test]
    fn the_time_limit_asks_for_events_of_launches_only() {
        let copy = CommandFacts { kind: Kind::CopyOrFill, ..UNSEEN_LAUNCH };
        assert_eq!(event_need(copy, QueueFacts { has_time_limit: true, ..PLAIN_QUEUE }), EventNeed::None);
    }

    #[test]
    fn the_driver_is_told_every_dependency_that_its_queue_does_not_imply() {
        assert!(!is_in_drivers_wait_list(true, true));
        for (is_in_order, is_of_same_queue) in [(true, false), (false, true), (false, false)] {
            assert!(is_in_drivers_wait_list(is_in_order, is_of_same_queue));
        }
    }

    #[test]
    fn only_a_wait_list_passes_a_failure_on() {
        assert!(inherits_failure(Reason::WaitList, -1));
        assert!(!inherits_failure(Reason::WaitList, 0));
        assert!(!inherits_failure(Reason::Order, -1));
    }

    #[test]
    fn a_finish_and_a_marker_without_a_wait_list_follow_all_earlier_commands() {
        let marker = |after_all, barrier| Marker { after_all, barrier };
        assert_eq!(predecessors(Marker::default(), true), Predecessors::AllEarlier);
        assert_eq!(predecessors(marker(true, false), false), Predecessors::AllEarlier);
        assert_eq!(predecessors(marker(false, true), false), Predecessors::LatestBarrier);
        assert_eq!(predecessors(Marker::default(), false), Predecessors::LatestBarrier);
    }

    #[test]
    fn only_chunks_behind_forgotten_commands_need_a_marker() {
        assert!(needs_marker_first(true, 1));
        assert!(!needs_marker_first(true, 0));
        assert!(!needs_marker_first(false, 1));
    }

    #[test]
    fn a_deferred_transfer_is_pulled_when_due_and_a_read_then_waits_for_its_fetch() {
        use TransferStep::*;
        let step = |direction, is_pulled, is_due| {
            transfer_step(TransferFacts { start: Start::Deferred, direction, is_pulled, is_due })
        };
        let read = |is_fetched| Direction::Read { is_fetched, lacks_page_list: false };
        for direction in [Direction::Write, read(false), read(true)] {
            assert_eq!([step(direction, false, false), step(direction, false, true)], [Wait, Pull]);
        }
        assert_eq!(step(Direction::Write, true, true), Submit);
        assert_eq!([step(read(false), true, true), step(read(true), true, true)], [Wait, Submit]);
    }

    #[test]
    fn another_transfer_waits_only_if_it_must_list_the_written_pages() {
        use TransferStep::*;
        let step = |direction, is_due| {
            transfer_step(TransferFacts { start: Start::AtOnce, direction, is_pulled: false, is_due })
        };
        let read = |lacks_page_list| Direction::Read { is_fetched: false, lacks_page_list };
        assert_eq!([step(Direction::Write, false), step(read(false), false)], [Submit, Submit]);
        assert_eq!([step(read(true), false), step(read(true), true)], [Wait, Submit]);
    }
}
