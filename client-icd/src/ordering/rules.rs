//! When a command's call returns, and how the worker reports its end. These are pure functions of what is known when
//! the command is enqueued, which `objects/submit.rs` gathers.

use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::link::lane::Speed;

/// The most bytes that a context's unfinished early writes may have copied.
pub const COPIED_BYTES: usize = 64 << 20;

/// The largest write that is copied so that it can return early. On a fast link, waiting costs less than a large copy.
pub fn largest_copy(link: Speed) -> usize {
    match link {
        Speed::Fast => CHUNK_BYTES,
        Speed::Unknown => 4 << 20,
        Speed::Slow => COPIED_BYTES,
    }
}

/// What is known of one command.
#[derive(Clone, Copy, Default, Debug)]
pub struct Facts {
    pub is_blocking: bool,
    /// The program gets an event for it.
    pub has_event: bool,
    /// The call must wait for the driver to accept it. That is so for a launch of a shape that the driver has not
    /// accepted before, and for every command under `TELECL_SYNC`.
    pub needs_reply: bool,
    /// It is a write that carries a copy of its bytes, so its source is free again at once. That is so if it sends at
    /// most `INLINE_BYTES` (64 KiB), is not gated, and no unfinished read is still storing into its source.
    pub is_inline_write: bool,
    /// It is a larger write that may go on from a copy of its source. That is so on the same terms, if it is no larger
    /// than [`largest_copy`] and the context's copies stay within [`COPIED_BYTES`].
    pub is_copyable_write: bool,
    /// It writes fine-grained SVM, or host or shared USM, where the program would look for the bytes without a command.
    pub writes_host_visible_memory: bool,
    /// The client has heard that all earlier commands of its queue have completed, writes that returned early aside.
    pub is_queue_idle: bool,
    /// The same for all events of its wait list.
    pub is_wait_list_complete: bool,
    /// Its queue has profiling enabled.
    pub is_profiled: bool,
    /// Its end sets off something that the program can see, such as a destructor's callback.
    pub has_visible_end: bool,
    /// The library must learn of its end: it uses host memory or SVM, waits for a user event, or is traced.
    pub needs_cleanup: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Returns {
    /// The call is not a blocking one.
    AtOnce,
    /// The call is a blocking write, but returns without a round trip, and its event is complete from the start.
    /// Later commands that can touch its target get it in their wait lists. If the driver then fails it, the queue's
    /// next blocking call returns that error.
    Early,
    WhenFinished,
}

/// `is_memory_unused` says that no unfinished command of any queue can touch its target, earlier writes that returned
/// early aside. A sub-buffer counts as its whole parent. It is asked last, since it costs the most.
pub fn returns(facts: Facts, is_memory_unused: impl FnOnce() -> bool) -> Returns {
    if !facts.is_blocking {
        return Returns::AtOnce;
    }
    let is_early = (facts.is_inline_write || facts.is_copyable_write)
        && !facts.writes_host_visible_memory
        && !facts.needs_reply
        // Its return also tells the program that all it waited for has completed, and that earlier reads are stored.
        && facts.is_queue_idle
        && facts.is_wait_list_complete
        // The event of a completed command has profiling times, and only the device can give them.
        && !(facts.has_event && facts.is_profiled)
        // Such a command might run before the write arrives, though the program still takes it to be waiting.
        && is_memory_unused();
    if is_early { Returns::Early } else { Returns::WhenFinished }
}

/// How the worker reports a command's end.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Reporting {
    /// Not at all, so the command has no event id, and needs no event of the driver.
    Never,
    /// Along with the next notice that is sent anyway.
    Lazily,
    Promptly,
}

pub fn reporting(facts: Facts, returns: Returns) -> Reporting {
    match returns {
        Returns::Early => Reporting::Lazily,
        Returns::WhenFinished => Reporting::Promptly,
        Returns::AtOnce if facts.has_event || facts.has_visible_end => Reporting::Promptly,
        Returns::AtOnce if facts.needs_cleanup => Reporting::Lazily,
        Returns::AtOnce => Reporting::Never,
    }
}

/// Whether a command is *gated*: it may be held until the program sets a user event. `inherited` are the gates of its
/// wait list and of its queue's unfinished commands. A gate is the `user_epoch` in which it arose. That
/// number goes up whenever the program has set all of its user events, so a gate of an earlier epoch has lapsed.
pub fn gate(inherited: impl Iterator<Item = Option<u64>>, user_epoch: impl FnOnce() -> u64) -> Option<u64> {
    inherited.flatten().max().filter(|&latest| latest == user_epoch())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small_blocking_write() -> Facts {
        let (is_blocking, is_inline_write, is_queue_idle, is_wait_list_complete) = (true, true, true, true);
        Facts { is_blocking, is_inline_write, is_queue_idle, is_wait_list_complete, ..Facts::default() }
    }

    #[test]
    fn a_small_blocking_write_to_unused_memory_returns_early() {
        let write = small_blocking_write();
        let copied = Facts { is_inline_write: false, is_copyable_write: true, ..write };
        for facts in [write, copied, Facts { has_event: true, ..write }, Facts { is_profiled: true, ..write }]
        {
            assert_eq!(returns(facts, || true), Returns::Early, "{facts:?}");
            assert_eq!(reporting(facts, Returns::Early), Reporting::Lazily);
        }
    }

    #[test]
    fn a_write_waits_wherever_the_program_could_tell() {
        let write = small_blocking_write();
        assert_eq!(returns(write, || false), Returns::WhenFinished);
        for facts in [
            Facts { is_inline_write: false, ..write },
            Facts { writes_host_visible_memory: true, ..write },
            Facts { needs_reply: true, ..write },
            Facts { is_queue_idle: false, ..write },
            Facts { is_wait_list_complete: false, ..write },
            Facts { has_event: true, is_profiled: true, ..write },
        ] {
            assert_eq!(returns(facts, || unreachable!()), Returns::WhenFinished, "{facts:?}");
            assert_eq!(reporting(facts, Returns::WhenFinished), Reporting::Promptly);
        }
    }

    #[test]
    fn an_end_is_reported_only_as_soon_as_someone_needs_it() {
        let launch = Facts::default();
        for (facts, expected) in [
            (launch, Reporting::Never),
            (Facts { needs_cleanup: true, ..launch }, Reporting::Lazily),
            (Facts { has_event: true, needs_cleanup: true, ..launch }, Reporting::Promptly),
            (Facts { has_visible_end: true, ..launch }, Reporting::Promptly),
        ] {
            assert_eq!(returns(facts, || true), Returns::AtOnce);
            assert_eq!(reporting(facts, Returns::AtOnce), expected, "{facts:?}");
        }
    }

    #[test]
    fn a_gate_is_inherited_until_its_epoch_is_over() {
        let inherited = [None, Some(3), Some(2)];
        assert_eq!(gate(inherited.into_iter(), || 3), Some(3));
        assert_eq!(gate(inherited.into_iter(), || 4), None);
        assert_eq!(gate([None].into_iter(), || unreachable!()), None);
    }
}
