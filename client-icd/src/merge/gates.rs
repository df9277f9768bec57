//! The commands that cannot be planned yet, because they depend on a user event that has not been set.
//!
//! This must be exact. A command that was held for a user event that it does not depend on might never run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::v1::Id;

/// A command's place in its queue. In an in-order queue, both flags are always set.
#[derive(Clone, Copy)]
pub struct Order {
    pub queue: Id,
    /// It follows all earlier commands, and not only the latest barrier.
    pub after_all: bool,
    /// All later commands follow it.
    pub is_barrier: bool,
}

/// What holds a new command back.
pub struct Obstacles {
    waits: Vec<Id>,
    predecessors: Vec<Id>,
}

/// A held command, or a user event.
struct Node<T> {
    /// A user event has none.
    command: Option<(Id, T)>,
    number: u64,
    waits_left: usize,
    predecessors_left: usize,
    /// It is not to run, so it no longer waits for its wait list.
    is_cancelled: bool,
    /// The commands that have it in their wait lists, and those that only come after it in its queue.
    waiters: Vec<Id>,
    successors: Vec<Id>,
}

impl<T> Node<T> {
    fn is_free(&self) -> bool {
        self.predecessors_left == 0 && (self.waits_left == 0 || self.is_cancelled)
    }
}

/// The held commands of one queue that a new one may have to follow.
#[derive(Default)]
struct Queue {
    /// A command that follows all earlier ones stands for those.
    latest: FxHashSet<Id>,
    barrier: Option<Id>,
}

pub struct Gates<T> {
    nodes: FxHashMap<Id, Node<T>>,
    queues: FxHashMap<Id, Queue>,
    added: u64,
}

impl<T> Default for Gates<T> {
    fn default() -> Self {
        Self { nodes: FxHashMap::default(), queues: FxHashMap::default(), added: 0 }
    }
}

impl<T> Gates<T> {
    pub fn add_user_event(&mut self, id: Id) {
        self.add(id, None, 1, 0);
    }

    /// For a user event that can no longer be set.
    pub fn forget_user_event(&mut self, id: Id) {
        self.nodes.remove(&id);
    }

    fn add(&mut self, id: Id, command: Option<(Id, T)>, waits_left: usize, predecessors_left: usize) {
        self.added += 1;
        let (number, waiters, successors) = (self.added, Vec::new(), Vec::new());
        let node =
            Node { command, number, waits_left, predecessors_left, is_cancelled: false, waiters, successors };
        self.nodes.insert(id, node);
    }

    /// It is `None` if the command can be planned now. A command that `is_cancelled` waits only for its queue.
    pub fn blockers(
        &self,
        order: Order,
        waits: impl Iterator<Item = Id>,
        is_cancelled: bool,
    ) -> Option<Obstacles> {
        if self.nodes.is_empty() {
            return None;
        }
        let waits: Vec<_> = waits.filter(|id| !is_cancelled && self.nodes.contains_key(id)).collect();
        let predecessors: Vec<_> = match self.queues.get(&order.queue) {
            Some(queue) if order.after_all => queue.latest.iter().copied().collect(),
            queue => queue.and_then(|queue| queue.barrier).into_iter().collect(),
        };
        (!waits.is_empty() || !predecessors.is_empty()).then_some(Obstacles { waits, predecessors })
    }

    pub fn hold(&mut self, id: Id, order: Order, Obstacles { waits, predecessors }: Obstacles, command: T) {
        self.add(id, Some((order.queue, command)), waits.len(), predecessors.len());
        waits
            .into_iter()
            .for_each(|wait| _ = self.nodes.entry(wait).and_modify(|node| node.waiters.push(id)));
        for earlier in predecessors {
            self.nodes.entry(earlier).and_modify(|node| node.successors.push(id));
        }
        let queue = self.queues.entry(order.queue).or_default();
        if order.after_all {
            queue.latest.clear();
        }
        queue.latest.insert(id);
        queue.barrier = order.is_barrier.then_some(id).or(queue.barrier);
    }

    /// Notes that a user event has been set, or with `cancels` that it has failed or that a command is not to run.
    /// Returns the commands that are held no longer, each after all that it follows, and whether it is cancelled.
    pub fn release(&mut self, id: Id, cancels: bool) -> Vec<(T, bool)> {
        let (mut free, mut released) = (BinaryHeap::new(), Vec::new());
        self.change(id, &mut free, |node| (node.waits_left, node.is_cancelled) = (0, cancels));
        while let Some(Reverse((_, high, low))) = free.pop() {
            let id = Id { high, low };
            let Some(Node { command, is_cancelled, waiters, successors, .. }) = self.nodes.remove(&id) else {
                continue;
            };
            for waiter in waiters {
                self.change(waiter, &mut free, |node| {
                    node.waits_left = node.waits_left.saturating_sub(1);
                    node.is_cancelled |= is_cancelled;
                });
            }
            successors
                .into_iter()
                .for_each(|next| self.change(next, &mut free, |node| node.predecessors_left -= 1));
            if let Some((queue, command)) = command {
                self.leave_queue(queue, id);
                released.push((command, is_cancelled));
            }
        }
        released
    }

    fn change(
        &mut self,
        id: Id,
        free: &mut BinaryHeap<Reverse<(u64, u64, u64)>>,
        change: impl FnOnce(&mut Node<T>),
    ) {
        if let Some(node) = self.nodes.get_mut(&id) {
            change(node);
            free.extend(node.is_free().then_some(Reverse((node.number, id.high, id.low))));
        }
    }

    fn leave_queue(&mut self, queue: Id, command: Id) {
        let Some(held) = self.queues.get_mut(&queue) else { return };
        held.latest.remove(&command);
        held.barrier.take_if(|barrier| *barrier == command);
        if held.latest.is_empty() {
            self.queues.remove(&queue);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const USER_EVENTS: usize = 3;

    fn id(number: usize) -> Id {
        Id { high: 0, low: number as u64 }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The model lists for each command all that it follows, directly or not.
        #[test]
        fn a_command_is_held_exactly_while_it_depends_on_an_unset_event(
            commands in prop::collection::vec((0..3usize, any::<[bool; 2]>(), prop::collection::vec(any::<Index>(), 0..3)), 1..30),
            settings in Just(Vec::from_iter(0..USER_EVENTS)).prop_shuffle(),
        ) {
            let (mut gates, mut before) = (Gates::default(), vec![FxHashSet::default(); USER_EVENTS]);
            (0..USER_EVENTS).for_each(|event| gates.add_user_event(id(event)));
            let (mut orders, mut planned) = (Vec::<Order>::new(), FxHashSet::default());
            for (queue, [after_all, is_barrier], waits) in commands {
                let (number, order) = (before.len(), Order { queue: id(queue), after_all, is_barrier });
                let waits: Vec<_> = waits.iter().map(|wait| wait.index(number)).collect();
                let precedes = |earlier: &Order| earlier.queue == order.queue && (after_all || earlier.is_barrier);
                let earlier = (USER_EVENTS..).zip(&orders).filter(|(_, it)| precedes(it)).map(|it| it.0);
                let direct = earlier.chain(waits.iter().copied());
                before.push(direct.flat_map(|it| before[it].iter().copied().chain([it])).collect());
                orders.push(order);
                match gates.blockers(order, waits.into_iter().map(id), false) {
                    Some(blockers) => gates.hold(id(number), order, blockers, number),
                    None => _ = planned.insert(number),
                }
            }
            for event in settings {
                for (number, _) in (0..).zip(&before).skip(USER_EVENTS) {
                    prop_assert_eq!(planned.contains(&number), before[number].is_subset(&planned));
                }
                planned.insert(event);
                for (number, _) in gates.release(id(event), false) {
                    prop_assert!(before[number].is_subset(&planned) && planned.insert(number));
                }
            }
            prop_assert_eq!(planned.len(), before.len());
            prop_assert!(gates.nodes.is_empty() && gates.queues.is_empty());
        }
    }
}
