//! Seeded property tests of finding changes.

#![allow(unsafe_code)]

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use telecl_proto::mirror::{Digests, PAGE, PageDiff, Twin, Watch, runs};

const SIZE: usize = 80 * PAGE;

struct Side {
    memory: Arc<MmapRaw>,
    twin: Arc<Twin>,
}

impl Side {
    fn new(is_watched: bool) -> Self {
        let memory = Arc::new(MmapRaw::from(MmapMut::map_anon(SIZE).unwrap()));
        let range = memory.as_ptr() as usize..memory.as_ptr() as usize + SIZE;
        let watch = is_watched.then(|| Watch::new(range.clone(), memory.clone())).flatten();
        // SAFETY: the mapping is new, and the twin keeps it.
        Self { twin: unsafe { Twin::new(range, memory.clone(), watch) }.unwrap(), memory }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the twin is not used while this borrow lasts.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr(), SIZE) }
    }

    /// Returns the bytes that it took.
    fn send_to(&self, other: &Self, range: std::ops::Range<usize>) -> usize {
        let (mut rest, mut sent) = (self.twin.look(range), 0);
        while !rest.is_empty() {
            let apply =
                |offset, lines: Vec<u8>| other.twin.apply(offset, &lines).map(|()| lines.len()).unwrap();
            sent += self.twin.next_patch(&mut rest, apply).unwrap_or(0);
        }
        sent
    }
}

fn range() -> impl Strategy<Value = std::ops::Range<usize>> {
    (0..SIZE, 0..19u32, any::<usize>()).prop_map(|(at, bits, len)| at..SIZE.min(at + 1 + len % (1 << bits)))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn twins_merge_writes_to_neighbouring_bytes(is_watched: bool, steps in vec((0..2usize, range(), 0..3u8, range()), 1..30)) {
        let (mut sides, mut model) = ([Side::new(is_watched), Side::new(false)], vec![0; SIZE]);
        for (writer, written, value, sent) in steps {
            for at in written.filter(|at| at % 2 == writer) {
                (sides[writer].bytes()[at], model[at]) = (value, value);
            }
            sides[writer].send_to(&sides[1 - writer], sent);
        }
        for side in [0, 1] {
            sides[side].send_to(&sides[1 - side], 0..SIZE);
        }
        prop_assert!(sides.iter_mut().all(|side| side.bytes() == model));
        prop_assert_eq!(sides[0].send_to(&sides[1], 0..SIZE), 0);
    }

    #[test]
    fn raw_bytes_have_the_digests_of_slices(seed: u64, recorded in range(), changed: prop::sample::Index) {
        let (digests, mut bytes) = (Digests::new(SIZE, None), vec![0; recorded.len()]);
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        let diff = PageDiff::new(digests.clone(), recorded.clone());
        digests.record_from(recorded.start, bytes[..].into());
        prop_assert!(diff.changes(0, &bytes).is_empty());
        let at = changed.index(bytes.len());
        bytes[at] ^= 1;
        let page = (recorded.start + at) / PAGE * PAGE;
        let fragment = page.max(recorded.start) - recorded.start..(page + PAGE).min(recorded.end) - recorded.start;
        prop_assert_eq!(diff.changes_in(0, bytes[..].into()), [fragment]);
    }

    #[test]
    fn no_patch_panics(offset in prop_oneof![0..SIZE, any::<usize>()], lines in vec(any::<u8>(), 1..200)) {
        let applied = Side::new(false).twin.apply(offset, &lines);
        prop_assert!(offset < SIZE || applied.is_err());
    }

    #[test]
    fn a_diff_lets_every_change_through_and_only_once(steps in vec((range(), 0..3u8, range()), 1..30)) {
        let (digests, mut source, mut copy) = (Digests::new(SIZE, None), vec![0u8; SIZE], vec![0u8; SIZE]);
        for (written, value, sent) in steps {
            source[written].fill(value);
            for is_repeat in [false, true] {
                let (diff, mut offset) = (PageDiff::new(digests.clone(), sent.clone()), 0);
                while let Some(piece) = diff.piece_from(offset) {
                    let at = sent.start + piece.start;
                    let changes = diff.changes(piece.start, &source[at..at + piece.len()]);
                    prop_assert!(!is_repeat || changes.is_empty());
                    for run in runs::decode(&runs::encode(&changes), at, SIZE, runs::bytes(&changes)).unwrap() {
                        copy[run.clone()].copy_from_slice(&source[run]);
                    }
                    offset = piece.end;
                }
                diff.commit();
            }
            prop_assert!(copy[sent.clone()] == source[sent]);
        }
    }
}
