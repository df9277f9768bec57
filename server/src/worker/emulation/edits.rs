//! The host's changes to one slab, in the form that the kernel `scatter` takes.
//!
//! First come the lines, each as its 64 bytes, its mask in 8 bytes, and its offset in 8 more. Then each page has a head:
//! its number and the index of its first line, in 4 bytes each, and 8 bytes with a bit for each line that it has.

use std::rc::Rc;

use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::mirror::PAGE;
use telecl_proto::mirror::patch::{LINE, set_bits};
use telecl_proto::raw::Sink;

use super::replica::Replica;

const EDIT_BYTES: usize = LINE + 16;
const HEAD_BYTES: usize = 16;

pub struct Edits {
    pub replica: Rc<Replica>,
    lines: Vec<u8>,
    heads: Vec<Head>,
    /// Where the last line ends. A page may have only one head, so lines must ascend.
    end: usize,
}

struct Head {
    page: u32,
    first_line: u32,
    present: u64,
}

impl Edits {
    pub fn new(replica: Rc<Replica>) -> Self {
        Self { replica, lines: Vec::new(), heads: Vec::new(), end: 0 }
    }

    pub fn pages(&self) -> usize {
        self.heads.len()
    }

    pub fn line_bytes(&self) -> usize {
        self.lines.len()
    }

    /// It is never more than [`CHUNK_BYTES`].
    pub fn bytes(&self) -> usize {
        self.lines.len() + self.heads.len() * HEAD_BYTES
    }

    pub fn takes(&self, replica: &Rc<Replica>, at: usize) -> bool {
        Rc::ptr_eq(&self.replica, replica)
            && at >= self.end
            && self.bytes() + EDIT_BYTES + HEAD_BYTES <= CHUNK_BYTES
    }

    /// Adds a line that it `takes`. `bytes` has one byte for each bit of the mask.
    pub fn add(&mut self, at: usize, mask: u64, bytes: &[u8]) {
        let (page, bit) = ((at / PAGE) as u32, 1 << (at % PAGE / LINE));
        match self.heads.last_mut() {
            Some(head) if head.page == page => head.present |= bit,
            _ => self.heads.push(Head {
                page,
                first_line: (self.lines.len() / EDIT_BYTES) as u32,
                present: bit,
            }),
        }
        let line = bytes.try_into().unwrap_or_else(|_| {
            let mut line = [0; LINE];
            set_bits(mask).zip(bytes).for_each(|(index, &byte)| line[index] = byte);
            line
        });
        self.lines.extend_from_slice(&line);
        self.lines.extend_from_slice([mask, at as u64].map(u64::to_le_bytes).as_flattened());
        self.end = at + LINE;
    }

    pub fn write_to(&self, out: &mut impl Sink) {
        out.append(self.lines[..].into());
        for Head { page, first_line, present } in &self.heads {
            let words = [*page, *first_line, *present as u32, (present >> 32) as u32];
            out.append(words.map(u32::to_le_bytes).as_flattened().into());
        }
    }

    pub fn apply_to_replica(&self) {
        let mut replica = self.replica.bytes.borrow_mut();
        for edit in self.lines.as_chunks::<EDIT_BYTES>().0 {
            let [mask, at] = [LINE, LINE + 8].map(|start| telecl_proto::answers::number(&edit[start..]));
            let line = &mut replica[at as usize..][..LINE];
            match mask {
                u64::MAX => line.copy_from_slice(&edit[..LINE]),
                _ => set_bits(mask).for_each(|index| line[index] = edit[index]),
            }
        }
    }
}
