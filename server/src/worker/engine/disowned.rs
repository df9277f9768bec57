//! Finds the events of a batch that nobody can wait for, whose commands need no event from the driver.

use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Id};

/// Sets `disowned` to the events that the program releases in this batch, apart from those that another queue waits for.
pub fn find(commands: &[Command], disowned: &mut FxHashSet<Id>) {
    let bodies = || commands.iter().filter_map(|command| command.body.as_ref());
    disowned.clear();
    disowned.extend(bodies().filter_map(|body| if let Body::Disown(it) = body { it.event } else { None }));
    if disowned.is_empty() {
        return;
    }
    let mut queues = FxHashMap::default();
    for body in bodies() {
        let Body::Enqueue(command) = body else { continue };
        for wait in command.wait_for.iter().filter(|&wait| queues.get(wait) != Some(&command.queue)) {
            disowned.remove(wait);
        }
        queues.extend(command.event.map(|event| (event, command.queue)));
    }
}

#[cfg(test)]
mod tests {
    use telecl_proto::v1::{Disown, Enqueue};

    use super::*;

    #[test]
    fn an_event_stays_owned_if_another_queue_waits_for_it() {
        let id = |low| Id { high: 0, low };
        let enqueue = |queue, event, waits: &[u64]| {
            let wait_for = waits.iter().copied().map(id).collect();
            Body::Enqueue(Enqueue {
                queue: Some(id(queue)),
                event: Some(id(event)),
                wait_for,
                ..Enqueue::default()
            })
        };
        let disown = |event| Body::Disown(Disown { event: Some(id(event)) });
        let bodies =
            [enqueue(1, 10, &[]), enqueue(1, 11, &[10]), enqueue(2, 12, &[11]), disown(10), disown(11)];
        let mut disowned = FxHashSet::from_iter([id(99)]);
        find(&bodies.map(|body| Command { call: 0, body: Some(body) }), &mut disowned);
        assert_eq!(Vec::from_iter(disowned), [id(10)]);
    }
}
