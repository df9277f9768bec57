//! Both ends of a command stream, joined in memory by a link that drops.

use std::collections::VecDeque;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use telecl_proto::batch::Batch;
use telecl_proto::link::frame;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::{Notice, notice};

/// What may be on its way when the link drops: one part, or a batch that is first sent whole.
const LOST_AT_A_DROP: usize = 513 << 10;

#[derive(Default)]
struct Side {
    sequencer: Sequencer,
    outgoing: VecDeque<Bytes>,
    got: Vec<Notice>,
}

impl Side {
    fn connect(&mut self) {
        self.outgoing.clear();
        self.sequencer.connect(|frame| self.outgoing.push_back(frame));
    }

    /// Passes frames to the peer until `budget` is spent. Returns the bytes that the link has carried.
    fn deliver(&mut self, peer: &mut Self, budget: usize) -> usize {
        let mut carried = 0;
        while let Some(frame) = self.outgoing.pop_front() {
            if carried + frame.len() > budget {
                return budget;
            }
            carried += frame.len();
            let batch = Batch::decode(frame::message(&frame)).unwrap();
            peer.got
                .extend(peer.sequencer.take(batch, frame.len(), |it| peer.outgoing.push_back(it)).unwrap());
        }
        carried
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 32, ..Default::default()
    })]

    #[test]
    fn batches_of_any_size_arrive_once_and_a_drop_loses_little(
        sizes in vec(prop_oneof![0..100usize, 30_000..40_000usize, 400_000..1_500_000usize], 1..6),
        budget in 40_000..700_000usize,
    ) {
        let (mut sender, mut receiver) = (Side::default(), Side::default());
        let bytes = |size| (0..size).map(|index| (index % 251) as u8).collect();
        let notices: Vec<_> = sizes.iter().map(|&size| Notice { body: Some(notice::Body::Output(bytes(size))) }).collect();
        let (total, mut unsent, mut carried, mut drops) = (sizes.iter().sum::<usize>(), notices.iter(), 0, 0);
        while receiver.got.len() < notices.len() {
            sender.connect();
            receiver.connect();
            receiver.deliver(&mut sender, usize::MAX);
            for notice in unsent.by_ref().take(2) {
                sender.sequencer.push(notice);
                sender.sequencer.transmit(|frame| sender.outgoing.push_back(frame));
            }
            carried += sender.deliver(&mut receiver, budget);
            drops += 1;
            prop_assert!(drops <= 6 + total / (budget - 33_000));
        }
        prop_assert!(receiver.got == notices);
        prop_assert!(carried <= total + 33_000 * drops + 3 * LOST_AT_A_DROP);
    }
}
