//! The framing of a parked session's file.
//!
//! The file starts with [`HEADER`], which has the format's version. Each record is its length in 4 little-endian bytes,
//! an encoded `ParkedPart`, and a BLAKE3 hash. That is the hash of the part, keyed with the previous record's hash, or
//! for the first with the hash of the session's id. An empty record is the last. So a file that is damaged, cut short,
//! out of order or another session's is refused.

use std::io::{self, Read, Write};

use bytes::Bytes;
use prost::Message;

use crate::limits::MESSAGE_BYTES;
use crate::v1::Id;

pub const HEADER: &[u8] = b"TeleCL parked session, version 1\n";

/// The most bytes that one `ReadParked` gives.
pub const READ_BYTES: usize = 3 << 20;

/// How each error about a file's contents starts. Its kind is `InvalidData`.
const DAMAGED: &str = "its snapshot is damaged";

struct Chain([u8; 32]);

impl Chain {
    fn new(session: Id) -> Self {
        Self(blake3::hash(&session.encode_to_vec()).into())
    }

    fn add(&mut self, record: &[u8]) -> [u8; 32] {
        self.0 = blake3::keyed_hash(&self.0, record).into();
        self.0
    }
}

pub struct Writer<W> {
    out: W,
    chain: Chain,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, session: Id) -> io::Result<Self> {
        out.write_all(HEADER).map(|()| Self { out, chain: Chain::new(session) })
    }

    /// An empty record ends the file.
    pub fn write(&mut self, record: &[u8]) -> io::Result<()> {
        self.out.write_all(&u32::try_from(record.len()).map_err(io::Error::other)?.to_le_bytes())?;
        self.out.write_all(record)?;
        self.out.write_all(&self.chain.add(record))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write(&[]).and_then(|()| self.out.flush()).map(|()| self.out)
    }
}

pub struct Reader<R> {
    from: R,
    chain: Chain,
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{DAMAGED}, or is not this session's"))
}

fn read_exact(from: &mut impl Read, bytes: &mut [u8]) -> io::Result<()> {
    from.read_exact(bytes)
        .map_err(|error| if error.kind() == io::ErrorKind::UnexpectedEof { damaged() } else { error })
}

impl<R: Read> Reader<R> {
    pub fn new(mut from: R, session: Id) -> io::Result<Self> {
        let mut header = [0; HEADER.len()];
        read_exact(&mut from, &mut header)?;
        if header != HEADER {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("{DAMAGED}, or of a later release"),
            ));
        }
        Ok(Self { from, chain: Chain::new(session) })
    }

    /// The next record, or `None` at the end.
    pub fn read(&mut self) -> io::Result<Option<Bytes>> {
        let (mut len, mut hash) = ([0; 4], [0; 32]);
        read_exact(&mut self.from, &mut len)?;
        let len =
            Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= MESSAGE_BYTES).ok_or_else(damaged)?;
        let mut record = vec![0; len];
        read_exact(&mut self.from, &mut record)?;
        read_exact(&mut self.from, &mut hash)?;
        if hash != self.chain.add(&record) {
            return Err(damaged());
        }
        Ok((len > 0).then(|| record.into()))
    }

    /// As `read`, and decodes the record.
    pub fn read_message<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        self.read()?.map(|record| M::decode(record).map_err(|_| damaged())).transpose()
    }

    pub fn source(&self) -> &R {
        &self.from
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: Id = Id { high: 1, low: 2 };

    fn file() -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), SESSION).unwrap();
        [&b"one"[..], b"two"].into_iter().for_each(|record| writer.write(record).unwrap());
        writer.finish().unwrap()
    }

    fn records(file: &[u8], session: Id) -> io::Result<Vec<Bytes>> {
        let mut reader = Reader::new(file, session)?;
        std::iter::from_fn(|| reader.read().transpose()).collect()
    }

    #[test]
    fn a_file_is_read_only_as_its_own_sessions() {
        assert_eq!(records(&file(), SESSION).unwrap(), ["one", "two"]);
        assert!(records(&file(), Id::default()).is_err());
    }

    #[test]
    fn any_changed_byte_and_any_cut_is_noticed() {
        for at in 0..file().len() {
            let mut changed = file();
            changed[at] ^= 1;
            assert!(records(&changed, SESSION).is_err() && records(&file()[..at], SESSION).is_err(), "{at}");
        }
    }
}
