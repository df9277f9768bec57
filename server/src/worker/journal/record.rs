//! One command of the journal.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::ClResult;
use telecl_proto::v1::Id;

use crate::driver::{Context, Location, Slab};

pub struct Record {
    /// Records are restored in the order of their numbers.
    pub number: u64,
    /// The encoded `Command`.
    pub command: Bytes,
    /// The objects that it creates.
    pub makes: Vec<Id>,
    /// The records that must be restored before it.
    pub needs: Vec<Rc<Record>>,
    pub role: Role,
    /// Where a memory object's bytes are. An object that lies in another shares that one's.
    pub storage: Option<Rc<Storage>>,
}

#[derive(PartialEq)]
pub enum Role {
    Plain,
    Context,
    /// It makes memory that kernels may not write.
    ReadOnly,
    /// It makes something that cannot be carried, which this names.
    Unmovable(&'static str),
    /// It changes an object, in place of any earlier record with the same [`Change`].
    Changes(Id, Change),
}

#[derive(PartialEq)]
pub enum Change {
    /// A build or a compilation for these devices. With none, it is for all.
    Build(Vec<Id>),
    Constant(u32),
    DefaultQueue,
}

/// The bytes of a buffer, an image or a slab that lies in no other object.
pub struct Storage {
    pub id: Id,
    pub context: Arc<Context>,
    /// All of it. Only a mipmapped image has more than one level.
    pub levels: Vec<Location>,
    pub slab: Option<Arc<Slab>>,
    /// Whether a command may have written it since the last snapshot was started.
    pub is_written: Cell<bool>,
}

impl Storage {
    /// The level that holds the byte at this offset, and the byte's offset in that.
    pub fn level_at(&self, mut offset: usize) -> Option<(&Location, usize)> {
        for level in &self.levels {
            match offset.checked_sub(level.extent().bytes()) {
                Some(beyond) => offset = beyond,
                None => return Some((level, offset)),
            }
        }
        None
    }

    /// The piece that starts at this offset.
    pub fn piece_at(&self, offset: usize) -> Option<ClResult<Location>> {
        let (level, offset) = self.level_at(offset)?;
        level.extent().piece_at(offset).map(|piece| level.part(piece))
    }

    /// Whether it is a plain range of bytes, which can be cut anywhere.
    pub fn is_linear(&self) -> bool {
        self.levels[0].check_linear().is_ok()
    }
}

impl Record {
    /// The storage that it creates.
    pub fn own_storage(&self) -> Option<&Rc<Storage>> {
        self.storage.as_ref().filter(|storage| self.makes.contains(&storage.id))
    }

    pub fn note_written(&self) {
        self.storage.iter().for_each(|storage| storage.is_written.set(true));
    }
}
