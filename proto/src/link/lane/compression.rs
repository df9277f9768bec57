//! LZ4 for a chunk's data. It gives up quickly on bytes that do not shrink, so every chunk on a slow link is tried.

use std::io;

use lz4_flex::block;

use crate::limits::CHUNK_BYTES;
use crate::v1::Chunk;

/// Compresses `data` into `room`, and returns the block if it is small enough to be worth expanding.
pub(super) fn compress<'a>(data: &[u8], room: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    room.resize(room.len().max(block::get_maximum_output_size(data.len())), 0);
    let len = block::compress_into(data, room).ok()?;
    (len < data.len() - data.len() / 32).then(|| &room[..len])
}

/// Replaces a chunk's data with what that expands to, if it is compressed.
pub fn expand(chunk: &mut Chunk) -> io::Result<()> {
    let stated = chunk.expanded_bytes as usize;
    if stated == 0 {
        return Ok(());
    }
    let mut data = vec![0; stated.min(CHUNK_BYTES)];
    if block::decompress_into(&chunk.data, &mut data).ok() != Some(stated) {
        return Err(io::Error::other("a compressed chunk does not expand to its stated size"));
    }
    chunk.data = data.into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(block: &[u8], stated: usize) -> Option<Vec<u8>> {
        let mut chunk =
            Chunk { data: block.to_vec().into(), expanded_bytes: stated as u32, ..Chunk::default() };
        expand(&mut chunk).ok().map(|()| chunk.data.into())
    }

    #[test]
    fn a_block_expands_only_to_its_stated_size_and_never_past_a_chunk() {
        let (data, mut room) = (vec![7; CHUNK_BYTES + 1], Vec::new());
        let block = compress(&data[..1000], &mut room).unwrap().to_vec();
        assert_eq!(expanded(&block, 1000).unwrap(), data[..1000]);
        assert_eq!([expanded(&block, 999), expanded(&block, 1001)], [None, None]);
        assert_eq!(expanded(compress(&data, &mut room).unwrap(), data.len()), None);
    }

    #[test]
    fn noise_and_nothing_go_as_they_are() {
        let mut noise = vec![0; CHUNK_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert!(compress(&noise, &mut Vec::new()).is_none() && compress(&[], &mut Vec::new()).is_none());
    }
}
