//! Bytes that another process, the program or a device may write at any moment.
//!
//! A Rust slice promises the compiler that nobody else changes its bytes, so none may be made over such memory. These
//! types only copy to it and from it, through raw pointers. A concurrent write can change which bytes are copied, and
//! nothing else. Code that needs to look at the bytes looks at its own copy.

use std::marker::PhantomData;
use std::ops::Range;

use bytes::{BufMut, BytesMut};

use crate::sys::memory::memcmp;

/// A range of bytes that can be copied from.
#[derive(Clone, Copy)]
pub struct RawBytes<'a> {
    start: *const u8,
    len: usize,
    _memory: PhantomData<&'a ()>,
}

impl RawBytes<'_> {
    /// # Safety
    /// The `len` bytes at `start` stay readable for the result's lifetime, and no `&mut` reference covers them.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start, len, _memory: PhantomData }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Panics if the range is out of bounds.
    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "the range is out of bounds");
        Self { start: self.start.wrapping_add(range.start), len: range.len(), ..self }
    }

    /// Removes the first `len` bytes and returns them. Panics if there are fewer.
    #[inline]
    pub fn split_off(&mut self, len: usize) -> Self {
        let first = self.slice(0..len);
        *self = self.slice(len..self.len);
        first
    }

    /// Panics unless the lengths are equal.
    #[inline]
    pub fn copy_to(self, out: &mut [u8]) {
        assert_eq!(self.len, out.len(), "the lengths differ");
        // SAFETY: the source is readable, and `out` is as long. They cannot overlap, since `out` is a `&mut`.
        unsafe { self.start.copy_to_nonoverlapping(out.as_mut_ptr(), self.len) };
    }

    /// Panics unless the length is `N`.
    #[inline]
    pub fn to_array<const N: usize>(self) -> [u8; N] {
        let mut copy = [0; N];
        self.copy_to(&mut copy);
        copy
    }

    #[inline]
    pub fn to_vec(self) -> Vec<u8> {
        let mut copy = Vec::with_capacity(self.len);
        // SAFETY: the source is readable, and the new vector has that much room.
        unsafe { self.start.copy_to_nonoverlapping(copy.as_mut_ptr(), self.len) };
        // SAFETY: the copy has just initialised that many bytes.
        unsafe { copy.set_len(self.len) };
        copy
    }

    /// Whether both hold the same bytes at this moment.
    #[inline]
    pub fn equals(self, other: RawBytes<'_>) -> bool {
        // SAFETY: both ranges are readable, and have this length.
        self.len == other.len && unsafe { memcmp(self.start.cast(), other.start.cast(), self.len) } == 0
    }
}

impl<'a> From<&'a [u8]> for RawBytes<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), _memory: PhantomData }
    }
}

/// A range of bytes that can also be copied to. Unlike a `&mut [u8]`, it is not exclusive.
#[derive(Clone, Copy)]
pub struct RawBytesMut<'a>(RawBytes<'a>);

impl<'a> RawBytesMut<'a> {
    /// # Safety
    /// The `len` bytes at `start` stay readable and writable for the result's lifetime, and no reference covers them.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self(RawBytes { start, len, _memory: PhantomData })
    }

    #[inline]
    pub fn as_bytes(self) -> RawBytes<'a> {
        self.0
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Panics if the range is out of bounds.
    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self(self.0.slice(range))
    }

    /// Removes the first `len` bytes and returns them. Panics if there are fewer.
    #[inline]
    pub fn split_off(&mut self, len: usize) -> Self {
        Self(self.0.split_off(len))
    }

    /// The two may overlap. Panics unless the lengths are equal.
    #[inline]
    pub fn copy_from(self, source: RawBytes<'_>) {
        assert_eq!(self.len(), source.len, "the lengths differ");
        // SAFETY: the source is readable, and this range is writable and as long.
        unsafe { source.start.copy_to(self.0.start.cast_mut(), source.len) };
    }
}

/// Something that bytes can be appended to. It stands in for `BufMut`, whose methods lend references to the memory.
pub trait Sink {
    fn append(&mut self, bytes: RawBytes<'_>);

    fn append_zeros(&mut self, len: usize);
}

impl Sink for BytesMut {
    #[inline]
    fn append(&mut self, bytes: RawBytes<'_>) {
        self.reserve(bytes.len);
        let room = self.spare_capacity_mut().as_mut_ptr().cast();
        // SAFETY: the source is readable, and the buffer has that much room, which it alone owns.
        unsafe { bytes.start.copy_to_nonoverlapping(room, bytes.len) };
        // SAFETY: the copy has just initialised that many bytes.
        unsafe { self.advance_mut(bytes.len) };
    }

    fn append_zeros(&mut self, len: usize) {
        self.put_bytes(0, len);
    }
}

/// Each append fills the start of the range and removes it. It panics if too little is left.
impl Sink for RawBytesMut<'_> {
    #[inline]
    fn append(&mut self, bytes: RawBytes<'_>) {
        self.split_off(bytes.len).copy_from(bytes);
    }

    fn append_zeros(&mut self, len: usize) {
        let start = self.split_off(len).0.start.cast_mut();
        // SAFETY: `split_off` has checked that these bytes are part of the writable range.
        unsafe { start.write_bytes(0, len) };
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn appends_fill_a_range_from_its_start_and_leave_the_rest() {
        let mut memory = [9u8; 8];
        // SAFETY: the array is not used again until the last use of `whole`.
        let whole = unsafe { RawBytesMut::new(memory.as_mut_ptr(), memory.len()) };
        let (mut room, mut copy) = (whole.slice(1..7), BytesMut::from(&[5][..]));
        room.append(RawBytes::from(&[0, 1, 2, 3][..]).slice(1..4));
        room.append_zeros(2);
        copy.append(whole.as_bytes());
        assert_eq!((room.len(), &copy[..]), (1, &[5, 9, 1, 2, 3, 0, 0, 9, 9][..]));
        assert!(whole.as_bytes().equals(copy[1..].into()) && !whole.as_bytes().equals(copy[..8].into()));
    }

    #[test]
    fn nothing_outside_a_range_can_be_reached() {
        let bytes = || RawBytes::from(&[0u8; 8][..]).slice(2..6);
        assert!(catch_unwind(|| bytes().slice(0..5).len()).is_err());
        assert!(catch_unwind(|| bytes().slice(Range { start: 5, end: 4 }).len()).is_err());
        assert!(catch_unwind(|| bytes().split_off(5).len()).is_err());
        assert!(catch_unwind(|| bytes().copy_to(&mut [0; 3])).is_err());
    }
}
