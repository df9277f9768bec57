//! LZ4 for the commands that carry a program's source, headers or binaries.

use std::io;

use lz4_flex::block;
use prost::Message;

use crate::batch::Batch;
use crate::limits::{MESSAGE_BYTES, PAYLOAD_BYTES};
use crate::v1::command::Body;
use crate::v1::{Command, CommandBatch, Compressed};

/// A shorter command fits a packet anyway.
const SHORTEST_BYTES: usize = 1 << 10;

/// No LZ4 block expands by more than this factor.
const BEST_RATIO: usize = 255;

/// Returns the command as it is if it is short, or does not shrink, or is too large to be sent at all.
pub fn compress(body: Body) -> Body {
    if !(SHORTEST_BYTES..=PAYLOAD_BYTES).contains(&body.encoded_len()) {
        return body;
    }
    let commands = vec![Command { call: 0, body: Some(body.clone()) }];
    let whole = CommandBatch { commands, ..CommandBatch::default() }.encode_to_vec();
    let block = block::compress(&whole);
    if block.len() >= whole.len() - whole.len() / 32 {
        return body;
    }
    Body::Compressed(Compressed { block: block.into(), expanded_bytes: whole.len() as u64 })
}

/// Gives the command that a compressed one stands for, within the limits of any batch, and any other as it is.
pub fn expand(body: Body) -> io::Result<Body> {
    let Body::Compressed(Compressed { block, expanded_bytes }) = body else { return Ok(body) };
    let stated = expanded_bytes as usize;
    let mut whole = vec![0; stated.min(MESSAGE_BYTES).min(block.len() * BEST_RATIO)];
    if block::decompress_into(&block, &mut whole).ok() != Some(stated) {
        return Err(io::Error::other("a compressed command does not expand to its stated size"));
    }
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
        let stating =
            |expanded_bytes| expand(Body::Compressed(Compressed { expanded_bytes, ..compressed.clone() }));
        assert_eq!(stating(compressed.expanded_bytes).unwrap(), body);
        for wrong in [0, compressed.expanded_bytes - 1, compressed.expanded_bytes + 1, u64::MAX] {
            assert!(stating(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn only_a_command_for_a_program_may_be_inside() {
        let inner = Body::Compressed(Compressed { block: vec![0; 4096].into(), expanded_bytes: 1 });
        assert!(expand(compress(inner)).is_err());
    }

    #[test]
    fn noise_goes_as_it_is() {
        let mut noise = vec![0; 1 << 16];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert_eq!(compress(creation(noise.clone())), creation(noise));
    }
}
