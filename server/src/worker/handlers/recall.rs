//! Long commands, of which the client sends only the chunks that the cache lacks.

use std::rc::Rc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use opencl_sys::CL_INVALID_VALUE;
use telecl_proto::content::ContentHash;
use telecl_proto::limits::{CHUNK_BYTES, COMMAND_CHUNK_BYTES, MESSAGE_BYTES};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{Compressed, Recall, Recalled, Reply};
use telecl_proto::{ClResult, compressed};

use super::mailbox::Mail;
use super::session_objects::SessionObjects;
use crate::worker::objects::RecalledChunk;
use crate::worker::refusals;

/// Reads the chunks in the background. They stay in memory, so that the command cannot lose them to a trimming.
pub fn recall(objects: &mut SessionObjects, call: u64, Recall { id, content_hashes }: Recall) -> ClResult {
    let most = MESSAGE_BYTES / COMMAND_CHUNK_BYTES;
    refusals::within_limit(content_hashes.len(), most, "chunks in one command")?;
    let hashes: Result<Vec<_>, _> =
        content_hashes.iter().map(|hash| ContentHash::try_from(&hash[..])).collect();
    let (hashes, cache) = (hashes.map_err(|_| CL_INVALID_VALUE)?, objects.cache.clone());
    objects.compilers.run(None, move || {
        let mut held = 0;
        let look_up = |hash| {
            let data = cache.as_ref().filter(|_| held < MESSAGE_BYTES).and_then(|cache| cache.get(&hash));
            // What the cache gives has room for the longest chunk.
            let data = data.map(|data| Bytes::copy_from_slice(&data));
            held += data.as_ref().map_or(0, Bytes::len);
            RecalledChunk { hash, data }
        };
        let chunks: Vec<_> = hashes.into_iter().map(look_up).collect();
        let is_cached = chunks.iter().map(|chunk| chunk.data.is_some()).collect();
        Mail::CompilerFinished(Box::new(move |registry| {
            let code = registry.insert(id, Rc::<[_]>::from(chunks)).err().unwrap_or(0);
            Reply { call, code, value: Some(Value::Recalled(Recalled { is_cached })) }
        }))
    })
}

pub fn assemble(objects: &mut SessionObjects, command: &Compressed) -> anyhow::Result<Body> {
    let chunks: Rc<[RecalledChunk]> =
        objects.registry.get(command.recall).ok().context("a compressed command names no recall")?;
    command.recall.into_iter().for_each(|id| objects.registry.remove(id));
    let block = compressed::expand_block(command)?;
    let (mut sent, mut sizes, mut whole) = (&block[..], command.chunk_bytes.iter(), Vec::new());
    for RecalledChunk { hash, data } in chunks.iter() {
        let data = match data {
            Some(cached) => cached.clone(),
            None => {
                let size = sizes.next().map(|&size| size as usize).filter(|&size| size <= CHUNK_BYTES);
                let data = size.and_then(|size| sent.split_off(..size));
                let data = Bytes::copy_from_slice(data.context("a compressed command lacks a chunk")?);
                objects.cache.iter().for_each(|cache| cache.put(*hash, data.clone()));
                data
            }
        };
        ensure!(whole.len() + data.len() <= MESSAGE_BYTES, "a compressed command is too long");
        whole.extend_from_slice(&data);
    }
    ensure!(sent.is_empty() && sizes.len() == 0, "a compressed command has more than its chunks");
    Ok(compressed::decode(whole)?)
}
