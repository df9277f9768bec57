//! LZ4 for the messages that carry a program's source, headers or binaries.

use std::io;

use lz4_flex::block;
use prost::Message;

use crate::batch::Batch;
use crate::limits::{MESSAGE_BYTES, PAYLOAD_BYTES};
use crate::v1::command::Body;
use crate::v1::reply::Value;
use crate::v1::{Binaries, Command, CommandBatch, Compressed};

/// A shorter command fits a packet anyway.
const SHORTEST_BYTES: usize = 1 << 10;

/// No LZ4 block expands by more than this factor.
const BEST_RATIO: usize = 255;

/// Returns the command as it is if it is short, or does not shrink, or is too large to be sent at all.
pub fn compress(body: Body) -> Body {
    if !(SHORTEST_BYTES..=PAYLOAD_BYTES).contains(&body.encoded_len()) {
        return body;
    }
    shrunk(&encode(body.clone())).map_or(body, Body::Compressed)
}

/// The same, for the reply to `GetBinaries`.
pub fn compress_binaries(binaries: Binaries) -> Value {
    let whole =
        (SHORTEST_BYTES..=PAYLOAD_BYTES).contains(&binaries.encoded_len()).then(|| binaries.encode_to_vec());
    whole.and_then(|whole| shrunk(&whole)).map_or(Value::Binaries(binaries), Value::CompressedBinaries)
}

/// The binaries in a reply, in either form.
pub fn expand_binaries(reply: Value) -> Option<Binaries> {
    match reply {
        Value::Binaries(binaries) => Some(binaries),
        Value::CompressedBinaries(compressed) => Binaries::decode(&expand_block(&compressed).ok()?[..]).ok(),
        _ => None,
    }
}

fn shrunk(whole: &[u8]) -> Option<Compressed> {
    Some(compress_block(whole)).filter(|compressed| compressed.block.len() < whole.len() - whole.len() / 32)
}

/// The bytes that a compressed command stands for.
pub fn encode(body: Body) -> Vec<u8> {
    let commands = vec![Command { call: 0, body: Some(body) }];
    CommandBatch { commands, ..CommandBatch::default() }.encode_to_vec()
}

pub fn compress_block(bytes: &[u8]) -> Compressed {
    let block = block::compress(bytes).into();
    Compressed { block, expanded_bytes: bytes.len() as u64, ..Compressed::default() }
}

/// Gives the command that a compressed one stands for, if its block has all of that.
pub fn expand(compressed: &Compressed) -> io::Result<Body> {
    decode(expand_block(compressed)?)
}

/// Fails unless the block expands to its stated size, which may be no more than that of any batch.
pub fn expand_block(Compressed { block, expanded_bytes, .. }: &Compressed) -> io::Result<Vec<u8>> {
    let stated = *expanded_bytes as usize;
    let mut bytes = vec![0; stated.min(MESSAGE_BYTES).min(block.len() * BEST_RATIO)];
    if block::decompress_into(block, &mut bytes).ok() != Some(stated) {
        return Err(io::Error::other("a compressed command does not expand to its stated size"));
    }
    Ok(bytes)
}

/// The reverse of [`encode`].
pub fn decode(whole: Vec<u8>) -> io::Result<Body> {
    let commands = Batch::decode(whole.into()).map_err(io::Error::other)?.items;
    match <[Command; 1]>::try_from(commands) {
        Ok([Command { body: Some(body), .. }])
            if matches!(body, Body::CreateProgram(_) | Body::BuildProgram(_) | Body::Predicted(_)) =>
        {
            Ok(body)
        }
        _ => {
            Err(io::Error::other("a compressed command holds something other than one command for a program"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::CreateProgram;
    use crate::v1::create_program::Origin;

    fn creation(source: Vec<u8>) -> Body {
        Body::CreateProgram(CreateProgram {
            origin: Some(Origin::Source(source.into())),
            ..Default::default()
        })
    }

    #[test]
    fn a_command_expands_only_to_its_stated_size() {
        let body = creation(vec![b' '; 1 << 20]);
        let Body::Compressed(compressed) = compress(body.clone()) else {
            panic!("it has not been compressed")
        };
        let stating = |expanded_bytes| expand(&Compressed { expanded_bytes, ..compressed.clone() });
        assert_eq!(stating(compressed.expanded_bytes).unwrap(), body);
        for wrong in [0, compressed.expanded_bytes - 1, compressed.expanded_bytes + 1, u64::MAX] {
            assert!(stating(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn only_a_command_for_a_program_may_be_inside() {
        let inner = Body::Compressed(compress_block(&[0; 4096]));
        assert!(expand(&compress_block(&encode(inner))).is_err());
    }

    #[test]
    fn noise_goes_as_it_is() {
        let mut noise = vec![0; 1 << 16];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert_eq!(compress(creation(noise.clone())), creation(noise));
    }
}
