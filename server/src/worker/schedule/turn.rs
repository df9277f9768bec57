//! In a session with checkpoints, commands that may write twinned memory take turns, and that memory is searched between
//! two. Each patch then belongs to one command, so the client can tell whether a second run of it writes the same.

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Turn {
    /// The session takes no turns.
    #[default]
    Unused,
    Free,
    Running,
    /// The command has finished, and its notice has not been taken yet.
    Finished,
    Searching,
}

impl Turn {
    /// Goes to `next` if it is at `now`, and returns whether it was.
    pub fn step(&mut self, now: Self, next: Self) -> bool {
        let is_now = *self == now;
        if is_now {
            *self = next;
        }
        is_now
    }
}
