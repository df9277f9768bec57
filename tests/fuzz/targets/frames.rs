//! The finding of messages in a stream, and the decoding of batches.

#![no_main]

use bytes::Bytes;
use telecl_proto::batch::Batch;
use telecl_proto::link::frame::Deframer;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::Command;

fn framed(seed: Vec<u8>) -> Vec<u8> {
    [&[7, 0][..], &(seed.len() as u32).to_be_bytes(), &seed].concat()
}

libfuzzer_sys::fuzz_target!(init: telecl_fuzz::sow(telecld::fuzz::seeds().into_iter().map(framed)), |input: &[u8]| {
    let Some((&step, stream)) = input.split_first() else { return };
    let (mut deframer, mut sequencer) = (Deframer::new(1 << 16), Sequencer::default());
    for part in stream.chunks(usize::from(step) + 1) {
        deframer.feed(Bytes::copy_from_slice(part));
        loop {
            let Ok(found) = deframer.next_message() else { return };
            let Some(message) = found else { break };
            if let Ok(batch) = Batch::<Command>::decode(message) {
                let _ = sequencer.receive(batch.sequence, batch.acknowledged, 0);
            }
        }
    }
});
