//! A launch in the flat form that `Enqueue.packed_launch` describes, which costs far less to write and to read than
//! the nested messages of a `Launch`.

use bytes::{Buf, Bytes, BytesMut};
use opencl_sys::{CL_INVALID_VALUE, CL_INVALID_WORK_DIMENSION};
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};

use crate::v1::argument::Value;
use crate::v1::{self, BoundKernel, Id, Launch};
use crate::{ClResult, ensure};

const DATA: u8 = 0;
const MEMORY: u8 = 1;
const LOCAL: u8 = 2;
const NULL: u8 = 3;

/// The number of `Command.enqueue`.
const ENQUEUE_FIELD: u32 = 2;

/// No device allows a kernel this many.
const MOST_ARGUMENTS: usize = 1 << 16;

/// All of a launch but its arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub program: Id,
    pub index: u32,
    /// From 1 to 3.
    pub dimensions: usize,
    /// The offset, the global size and the local size. Each has 0 beyond `dimensions`.
    pub ranges: [Option<[usize; 3]>; 3],
}

/// The kinds of argument that can be packed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Argument<'a> {
    Data(&'a [u8]),
    Memory(Id),
    Local(u64),
    Null,
}

impl Header {
    #[inline]
    pub fn pack(&self, out: &mut Vec<u8>) {
        pack_id(self.program, out);
        out.extend_from_slice(&self.index.to_le_bytes());
        let present = self.ranges.iter().rev().fold(0, |bits, range| bits << 1 | u8::from(range.is_some()));
        out.extend_from_slice(&[self.dimensions as u8, present]);
        for range in self.ranges.iter().flatten() {
            range[..self.dimensions].iter().for_each(|side| out.extend_from_slice(&side.to_le_bytes()));
        }
    }

    /// Takes a header off the front of `bytes`.
    #[inline]
    pub fn take(bytes: &mut &[u8]) -> ClResult<Self> {
        let (program, index) = (take_id(bytes)?, u32::from_le_bytes(take(bytes)?));
        let [dimensions, present] = take(bytes)?.map(usize::from);
        ensure((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
        ensure(present < 8, CL_INVALID_VALUE)?;
        let mut ranges = [None; 3];
        for (_, range) in ranges.iter_mut().enumerate().filter(|(bit, _)| present >> bit & 1 != 0) {
            for side in &mut range.insert([0; 3])[..dimensions] {
                *side = usize::from_le_bytes(take(bytes)?);
            }
        }
        Ok(Self { program, index, dimensions, ranges })
    }
}

impl<'a> Argument<'a> {
    #[inline]
    pub fn pack(self, out: &mut Vec<u8>) {
        match self {
            Self::Data(data) => {
                out.push(DATA);
                out.extend_from_slice(&(data.len() as u32).to_le_bytes());
                out.extend_from_slice(data);
            }
            Self::Memory(id) => {
                out.push(MEMORY);
                pack_id(id, out);
            }
            Self::Local(size) => {
                out.push(LOCAL);
                out.extend_from_slice(&size.to_le_bytes());
            }
            Self::Null => out.push(NULL),
        }
    }

    /// Takes an argument off the front of `bytes`.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> ClResult<Self> {
        Ok(match take(bytes)? {
            [DATA] => {
                let len = u32::from_le_bytes(take(bytes)?) as usize;
                Self::Data(bytes.split_off(..len).ok_or(CL_INVALID_VALUE)?)
            }
            [MEMORY] => Self::Memory(take_id(bytes)?),
            [LOCAL] => Self::Local(u64::from_le_bytes(take(bytes)?)),
            [NULL] => Self::Null,
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    /// The same argument as a `Launch` has it. `packed` is what it was taken from.
    #[inline]
    pub fn to_value(self, packed: &Bytes) -> Value {
        match self {
            Self::Data(data) => Value::Data(packed.slice_ref(data)),
            Self::Memory(id) => Value::Memory(id),
            Self::Local(size) => Value::Local(size),
            Self::Null => Value::Svm(0),
        }
    }
}

/// The `Command` for a packed launch that is quiet, and has no event and no wait list. Writing it directly takes a
/// fraction of the time that building and encoding the message does.
#[derive(Clone, Copy)]
pub struct PlainCommand<'a> {
    pub queue: Id,
    pub packed: &'a [u8],
}

impl PlainCommand<'_> {
    /// The message that it stands for.
    pub fn to_enqueue(self) -> v1::Enqueue {
        let work = Some(v1::enqueue::Work::PackedLaunch(Bytes::copy_from_slice(self.packed)));
        v1::Enqueue { queue: Some(self.queue), quiet: true, work, ..v1::Enqueue::default() }
    }

    /// Appends it as the field `number` of a message.
    #[inline]
    pub fn encode(self, number: u32, out: &mut BytesMut) {
        // These are `Enqueue.queue` with its two halves, `quiet`, and the key of `packed_launch`.
        let mut fields = *b"\x0a\x12\x09........\x11........\x18\x01\x72";
        fields[3..11].copy_from_slice(&self.queue.high.to_le_bytes());
        fields[12..20].copy_from_slice(&self.queue.low.to_le_bytes());
        let with_length = |len: u64| encoded_len_varint(len) as u64 + len;
        let enqueue = fields.len() as u64 + with_length(self.packed.len() as u64);
        for (number, len) in [(number, 1 + with_length(enqueue)), (ENQUEUE_FIELD, enqueue)] {
            encode_key(number, WireType::LengthDelimited, out);
            encode_varint(len, out);
        }
        out.extend_from_slice(&fields);
        encode_varint(self.packed.len() as u64, out);
        out.extend_from_slice(self.packed);
    }
}

/// The memory objects among the arguments, as far as the launch is well formed.
#[inline]
pub fn memory_arguments(mut packed: &[u8]) -> impl Iterator<Item = Id> {
    let has_header = Header::take(&mut packed).is_ok();
    let arguments = std::iter::from_fn(move || Argument::take(&mut packed).ok().filter(|_| has_header));
    arguments.filter_map(|argument| if let Argument::Memory(id) = argument { Some(id) } else { None })
}

pub fn unpack(packed: &Bytes) -> ClResult<Launch> {
    let mut rest = &packed[..];
    let Header { program, index, dimensions, ranges } = Header::take(&mut rest)?;
    let mut arguments = Vec::new();
    while rest.has_remaining() {
        ensure(arguments.len() < MOST_ARGUMENTS, CL_INVALID_VALUE)?;
        arguments.push(v1::Argument { value: Some(Argument::take(&mut rest)?.to_value(packed)) });
    }
    let [offset, global, local] = ranges.map(|range| range.map(Into::into));
    let kernel = Some(BoundKernel { program: Some(program), index, arguments, ..BoundKernel::default() });
    Ok(Launch { kernel, dimensions: dimensions as u32, offset, global, local })
}

#[inline]
fn pack_id(id: Id, out: &mut Vec<u8>) {
    out.extend_from_slice(&(u128::from(id.low) << 64 | u128::from(id.high)).to_le_bytes());
}

#[inline]
fn take_id(bytes: &mut &[u8]) -> ClResult<Id> {
    Ok(Id { high: u64::from_le_bytes(take(bytes)?), low: u64::from_le_bytes(take(bytes)?) })
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> ClResult<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk().ok_or(CL_INVALID_VALUE)?;
    *bytes = rest;
    Ok(*first)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header {
        program: Id { high: 1, low: 2 },
        index: 3,
        dimensions: 2,
        ranges: [None, Some([4, 5, 0]), Some([6, 7, 0])],
    };
    const ARGUMENTS: [Argument; 4] = [
        Argument::Data(&[8, 9]),
        Argument::Memory(Id { high: 10, low: 11 }),
        Argument::Null,
        Argument::Local(12),
    ];

    fn packed() -> Bytes {
        let mut out = Vec::new();
        HEADER.pack(&mut out);
        ARGUMENTS.iter().for_each(|argument| argument.pack(&mut out));
        out.into()
    }

    #[test]
    fn the_bytes_are_those_that_the_schema_describes() {
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let header = [words(&[1, 2]), vec![3, 0, 0, 0, 2, 0b110], words(&[4, 5, 6, 7])].concat();
        let arguments = [vec![0, 2, 0, 0, 0, 8, 9, 1], words(&[10, 11]), vec![3, 2], words(&[12])].concat();
        assert_eq!(packed(), [header, arguments].concat());
    }

    #[test]
    fn a_launch_is_unpacked_as_it_was_packed() {
        let Launch { kernel, dimensions, offset, global, local } = unpack(&packed()).unwrap();
        assert_eq!((dimensions, offset), (2, None));
        assert_eq!([global, local], [[4, 5, 0], [6, 7, 0]].map(|sides: [usize; 3]| Some(sides.into())));
        let BoundKernel { program, index, arguments, .. } = kernel.unwrap();
        assert_eq!((program, index), (Some(HEADER.program), 3));
        let values = [
            Value::Data(vec![8, 9].into()),
            Value::Memory(Id { high: 10, low: 11 }),
            Value::Svm(0),
            Value::Local(12),
        ];
        assert_eq!(arguments, values.map(|value| v1::Argument { value: Some(value) }));
    }

    #[test]
    fn a_launch_that_is_cut_short_is_refused_or_has_fewer_arguments() {
        let whole = packed();
        let counts: Vec<_> = (0..whole.len())
            .filter_map(|len| unpack(&whole.slice(..len)).ok())
            .map(|launch| launch.kernel.unwrap().arguments.len())
            .collect();
        assert_eq!(counts, [0, 1, 2, 3]);
    }

    #[test]
    fn a_plain_command_is_read_as_the_message_that_it_stands_for() {
        let queue = Id { high: u64::MAX - 1, low: 7 };
        for len in (0..300).chain(16_340..16_400) {
            let (packed, mut out) = (vec![len as u8; len], BytesMut::new());
            PlainCommand { queue, packed: &packed }.encode(3, &mut out);
            let work = Some(v1::enqueue::Work::PackedLaunch(packed.into()));
            let enqueue = v1::Enqueue { queue: Some(queue), quiet: true, work, ..v1::Enqueue::default() };
            let command = v1::Command { call: 0, body: Some(v1::command::Body::Enqueue(enqueue)) };
            assert_eq!(<v1::CommandBatch as prost::Message>::decode(out).unwrap().commands, [command]);
        }
    }

    #[test]
    fn a_few_bytes_cannot_stand_for_a_huge_list() {
        let swollen = [&packed()[..], &[NULL; MOST_ARGUMENTS]].concat();
        assert_eq!(unpack(&swollen.into()), Err(CL_INVALID_VALUE));
    }
}
