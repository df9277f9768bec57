//! Seeded property tests of the parts of the protocol that have no I/O.

use std::collections::HashSet;

use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use telecl_proto::extent::{Extent, Layout};
use telecl_proto::invite::{Invite, InviteError};
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::link::frame::{self, Deframer};
use telecl_proto::sequence::{SequenceError, Sequencer};
use telecl_proto::v1::{Command, CommandBatch, Credential};

fn small_layout() -> impl Strategy<Value = Layout> {
    ([1..6usize, 1..5, 1..4], 0..4usize, 0..9usize).prop_map(|(region, row_gap, slice_gap)| {
        let row = region[0] + row_gap;
        Layout::new(Extent::new(region, 1).unwrap(), row, row * region[1] + slice_gap).unwrap()
    })
}

fn bytes_of(layout: &Layout, offset: usize) -> HashSet<usize> {
    let [width, height, depth] = layout.extent().region();
    let points = (0..width * height * depth).map(|i| [i % width, i / width % height, i / width / height]);
    points.map(|point| offset + layout.offset_of(point).unwrap()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn pieces_tile_a_box_in_packed_order(
        width in prop_oneof![1..300usize, 60_000..400_000usize],
        height in prop_oneof![1..4usize, 100..300usize],
        depth in 1..5usize,
        element in prop::sample::select(vec![1, 3, 4, 12, 16]),
    ) {
        let extent = Extent::new([width, height, depth], element).unwrap();
        let mut offset = 0;
        while let Some(piece) = extent.piece_at(offset) {
            let len = piece.extent.bytes();
            prop_assert!(len <= CHUNK_BYTES);
            prop_assert_eq!(Layout::packed(extent).offset_of(piece.origin), Ok(offset));
            prop_assert!((0..3).all(|axis| piece.origin[axis] + piece.extent.region()[axis] <= extent.region()[axis]));
            prop_assert!(len == 1 || extent.piece_at(offset + len - 1).is_none());
            offset += len;
        }
        prop_assert_eq!(offset, extent.bytes());
    }

    #[test]
    fn boxes_overlap_exactly_when_they_share_a_byte(a in small_layout(), b in small_layout(), at in [0..60usize, 0..60]) {
        let shared = !bytes_of(&a, at[0]).is_disjoint(&bytes_of(&b, at[1]));
        prop_assert_eq!(a.overlaps(at[0], &b, at[1]), shared);
    }

    #[test]
    fn a_layout_of_any_numbers_is_refused_or_spans_its_bytes(numbers in vec(prop_oneof![0..9usize, any::<usize>()], 5)) {
        let extent = Extent::new([numbers[0], numbers[1], numbers[2]], 1);
        if let Ok(layout) = extent.and_then(|extent| Layout::new(extent, numbers[3], numbers[4])) {
            prop_assert!(layout.span() >= layout.extent().bytes());
        }
    }

    #[test]
    fn messages_survive_any_split_of_the_stream(messages in vec(vec(any::<u8>(), 0..40), 0..8), step in 1..60usize) {
        let mut stream = Vec::new();
        for message in &messages {
            let mut buffer = BytesMut::new();
            frame::begin(&mut buffer);
            buffer.extend_from_slice(message);
            stream.extend(frame::end(&mut buffer));
        }
        let (mut deframer, mut found) = (Deframer::new(40), Vec::new());
        for part in stream.chunks(step) {
            deframer.feed(Bytes::copy_from_slice(part));
            found.extend(std::iter::from_fn(|| deframer.next_message().unwrap()));
        }
        prop_assert_eq!(found, messages);
    }

    #[test]
    fn repeated_batches_run_once_and_acknowledged_ones_are_dropped(batches in vec((0..4u64, 1..3usize), 0..20)) {
        let (mut sender, mut receiver) = (Sequencer::default(), Sequencer::default());
        let (mut sent, mut run) = (0, Vec::new());
        for (commands, copies) in batches {
            for _ in 0..commands {
                sent += 1;
                sender.push(&Command { call: sent, body: None });
            }
            let batch = CommandBatch::decode(&sender.seal()[5..]).unwrap();
            for _ in 0..copies {
                if receiver.receive(batch.sequence, batch.acknowledged, 1).unwrap() {
                    run.extend(batch.commands.iter().map(|command| command.call));
                }
            }
        }
        prop_assert_eq!(run, (1..=sent).collect::<Vec<_>>());
        prop_assert_eq!(sender.kept_bytes() > 0, sent > 0);
        let answer = CommandBatch::decode(&receiver.seal()[5..]).unwrap();
        sender.receive(answer.sequence, answer.acknowledged, 1).unwrap();
        prop_assert_eq!(sender.kept_bytes(), 0);
    }

    #[test]
    fn an_invite_reads_back_whole_and_never_when_cut(
        address in "([a-z0-9.-]{1,20}|\\[::1\\]):[1-9][0-9]{0,3}",
        pin in any::<[u8; 32]>(),
        claims in vec(any::<u8>(), 1..60),
        cut in any::<prop::sample::Index>(),
    ) {
        let credential = Credential { claims: claims.into(), signature: vec![7; 70].into() };
        let invite = Invite { address: address.parse().unwrap(), pin, credential };
        let url = invite.to_url();
        prop_assert!(url.parse::<Invite>().unwrap() == invite);
        prop_assert_eq!(url[..cut.index(url.len())].parse::<Invite>().err(), Some(InviteError::Damaged));
    }
}

#[test]
fn a_gap_or_an_early_acknowledgement_is_an_error() {
    assert_eq!(Sequencer::default().receive(2, 0, 1), Err(SequenceError::Gap { expected: 1, got: 2 }));
    assert_eq!(Sequencer::default().receive(1, 1, 1), Err(SequenceError::NeverSent(1)));
}

#[test]
fn an_oversized_message_is_refused_from_its_header() {
    let mut deframer = Deframer::new(40);
    deframer.feed(Bytes::from_static(&[0, 0, 0, 0, 41]));
    assert!(deframer.next_message().unwrap_err().to_string().contains("over the limit"));
}
