//! The form in which a program's source, headers or binaries cross a slow link.

use bytes::Bytes;
use fastcdc::v2020::FastCDC;
use telecl_proto::limits::{COMMAND_CHUNK_BYTES, INLINE_BYTES, PAYLOAD_BYTES};
use telecl_proto::link::lane::Speed;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Compressed, Id, Recall, reply};
use telecl_proto::{compressed, content};

use super::interface::Session;

/// Builds come before a link has been measured, so this guess says how many bytes a round trip is worth.
const BYTES_PER_SECOND: f64 = 12.5e6;

/// A longer command might pass the limit on payloads, since LZ4 makes random bytes a little longer.
const LONGEST_BYTES: usize = PAYLOAD_BYTES - PAYLOAD_BYTES / 32;

impl Session {
    /// Gives what should be sent in place of `body`. For a long command it first asks the worker what that has cached.
    pub fn compress(&self, body: Body) -> Body {
        if self.link_speed() == Speed::Fast || self.keeps_log {
            return body;
        }
        let worker = self.shell.worker();
        let round_trip_bytes = (worker.handshake_time.as_secs_f64() * BYTES_PER_SECOND) as usize;
        let complete = compressed::compress(body.clone());
        let is_worth_asking = worker.has_content_cache
            && complete.encoded_len() > round_trip_bytes.max(INLINE_BYTES)
            && body.encoded_len() <= LONGEST_BYTES;
        is_worth_asking.then(|| self.leave_out_cached(body)).flatten().map_or(complete, Body::Compressed)
    }

    /// The cuts follow the content, so a command's ids, or an edit, change only the chunks that they are in.
    fn leave_out_cached(&self, body: Body) -> Option<Compressed> {
        let (whole, id) = (compressed::encode(body), Some(Id::mint()));
        let cuts =
            FastCDC::new(&whole, COMMAND_CHUNK_BYTES, 2 * COMMAND_CHUNK_BYTES, 8 * COMMAND_CHUNK_BYTES);
        let chunks: Vec<_> = cuts.map(|cut| &whole[cut.offset..][..cut.length]).collect();
        let content_hashes = chunks.iter().map(|chunk| Bytes::from_owner(content::hash(chunk))).collect();
        let reply::Value::Recalled(recalled) =
            self.call(Body::Recall(Recall { id, content_hashes })).ok()??
        else {
            return None;
        };
        let missing: Vec<_> = chunks
            .into_iter()
            .zip(recalled.is_cached)
            .filter(|(_, is_cached)| !is_cached)
            .map(|it| it.0)
            .collect();
        let chunk_bytes = missing.iter().map(|chunk| chunk.len() as u32).collect();
        Some(Compressed { recall: id, chunk_bytes, ..compressed::compress_block(&missing.concat()) })
    }
}
