//! A program's pointers, each wrapped with what the specification says that it points to.
//!
//! An entry point names the wrapper in an attribute of the parameter, as in `#[In(count)] list: *const cl_mem`, and its
//! body then gets the wrapper instead of the pointer. Making a wrapper is `unsafe`, and using one is safe. Each `wrap`
//! borrows the parameter, so that no wrapper outlives the call.
//!
//! Null is allowed everywhere. No wrapper reads anything until it is asked to, so that a call can check its other
//! arguments first. Each copies and lends no reference, since a program may pass one address as input and as output.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;

use bytes::Bytes;
use opencl_sys::CL_INVALID_VALUE;
use telecl_proto::raw::{RawBytes, RawBytesMut};
use telecl_proto::{ClResult, ensure};

use crate::host::HostPtr;

/// This is more pairs than any call has keys, so a longer property list is an error whatever follows.
const PROPERTY_PAIRS: usize = 64;

/// `*const T` or `*mut T`. OpenCL's headers leave `const` off some inputs.
pub trait Pointer: Copy {
    type Target;

    fn get(self) -> *mut Self::Target;
}

impl<T> Pointer for *const T {
    type Target = T;

    fn get(self) -> *mut T {
        self.cast_mut()
    }
}

impl<T> Pointer for *mut T {
    type Target = T;

    fn get(self) -> *mut T {
        self
    }
}

/// An array that the call reads.
#[derive(Clone, Copy)]
pub struct In<'a, T> {
    start: *const T,
    count: usize,
    _call: PhantomData<&'a ()>,
}

impl<'a, T: Copy> In<'a, T> {
    pub const NULL: Self = Self { start: std::ptr::null(), count: 0, _call: PhantomData };

    /// # Safety
    /// The pointer is null, or `count` items can be read there.
    pub unsafe fn wrap(pointer: &'a impl Pointer<Target = T>, count: impl TryInto<usize>) -> Self {
        Self { start: pointer.get(), count: count.try_into().unwrap_or(0), _call: PhantomData }
    }

    /// # Safety
    /// The pointer is null, or so many items can be read there.
    pub unsafe fn with_count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    pub fn count(self) -> usize {
        self.count
    }

    /// Returns `None` if the pointer is null, or the index is past the end.
    pub fn get(self, index: usize) -> Option<T> {
        let item = self.start.wrapping_add(index);
        // SAFETY: the item is one of those that the caller of `wrap` has promised.
        (!self.start.is_null() && index < self.count).then(|| unsafe { item.read_unaligned() })
    }

    /// Returns the items. As the specification asks of lists, the pointer must be null exactly when the count is 0.
    pub fn list(self) -> ClResult<impl Iterator<Item = T>> {
        ensure(self.start.is_null() == (self.count == 0), CL_INVALID_VALUE)?;
        Ok((0..self.count).filter_map(move |index| self.get(index)))
    }
}

impl In<'_, usize> {
    /// Returns up to three sizes, with 0 for those that the array lacks, or `None` for null.
    pub fn sizes(self) -> Option<[usize; 3]> {
        (!self.start.is_null()).then(|| std::array::from_fn(|axis| self.get(axis).unwrap_or(0)))
    }
}

/// Bytes that the call reads.
#[derive(Clone, Copy)]
pub struct InBytes<'a> {
    bytes: Option<RawBytes<'a>>,
}

impl<'a> InBytes<'a> {
    /// # Safety
    /// The pointer is null, or `size` bytes can be read there.
    pub unsafe fn wrap(pointer: &'a impl Pointer, size: usize) -> Self {
        let start = pointer.get().cast::<u8>();
        // SAFETY: the caller has promised these bytes.
        Self { bytes: (!start.is_null()).then(|| unsafe { RawBytes::new(start, size) }) }
    }

    /// Returns `None` for null.
    pub fn raw(self) -> Option<RawBytes<'a>> {
        self.bytes
    }

    /// Copies the bytes. It fails if the pointer is null, or there are none, or more than one message can carry.
    pub fn to_bytes(self) -> ClResult<Bytes> {
        let bytes =
            self.bytes.filter(|bytes| (1..=telecl_proto::limits::PAYLOAD_BYTES).contains(&bytes.len()));
        Ok(bytes.ok_or(CL_INVALID_VALUE)?.to_vec().into())
    }
}

/// A C string that the call reads.
#[derive(Clone, Copy)]
pub struct Text<'a>(&'a *const c_char);

impl<'a> Text<'a> {
    /// # Safety
    /// The pointer is null, or points to a string that ends with a 0.
    pub unsafe fn wrap(pointer: &'a *const c_char) -> Self {
        Self(pointer)
    }

    /// Returns the string without its terminator, or `None` for null.
    pub fn raw(self) -> Option<RawBytes<'a>> {
        let start = Some(*self.0).filter(|start| !start.is_null())?;
        // SAFETY: the caller of `wrap` has promised a terminated string.
        let len = unsafe { CStr::from_ptr(start) }.count_bytes();
        // SAFETY: the string has that many bytes.
        Some(unsafe { RawBytes::new(start.cast(), len) })
    }

    pub fn to_bytes(self) -> Option<Bytes> {
        self.raw().map(|text| text.to_vec().into())
    }
}

/// A list of keys and values that the call reads.
#[derive(Clone, Copy)]
pub struct Properties<'a, T>(&'a *const T);

impl<'a, T: Copy + Default + PartialEq> Properties<'a, T> {
    /// # Safety
    /// The pointer is null, or points to pairs that end with a 0 in the place of a key.
    pub unsafe fn wrap(pointer: &'a *const T) -> Self {
        Self(pointer)
    }

    /// Copies the keys and values with their closing 0. The result is empty for null.
    pub fn to_vec(self) -> Vec<T> {
        self.to_vec_with_list(None)
    }

    /// The same, where the specification gives one key a list of values that ends with a 0.
    pub fn to_vec_with_list(self, list_key: Option<T>) -> Vec<T> {
        let (mut words, mut key) = (Vec::new(), None);
        while !self.0.is_null() && words.len() < 2 * PROPERTY_PAIRS {
            // SAFETY: no key so far was 0, so the list goes on.
            let word = unsafe { self.0.wrapping_add(words.len()).read_unaligned() };
            words.push(word);
            key = match key {
                None if word == T::default() => break,
                None => Some(word),
                Some(_) => key.filter(|_| key == list_key && word != T::default()),
            };
        }
        words
    }
}

/// Memory that a command copies to or from, perhaps after the call has returned. The body gets an `Option<HostPtr>`.
pub struct Host;

impl Host {
    /// # Safety
    /// See [`HostPtr::of_program`].
    pub unsafe fn wrap(pointer: &impl Pointer<Target = c_void>) -> Option<HostPtr> {
        // SAFETY: the caller makes the same promise.
        unsafe { HostPtr::of_program(pointer.get()) }
    }
}

/// The place for one result.
pub struct Out<'a, T>(OutArray<'a, T>);

impl<'a, T> Out<'a, T> {
    pub const NULL: Self = Self(OutArray { start: std::ptr::null_mut(), room: 0, _call: PhantomData });

    /// # Safety
    /// The pointer is null, or one item can be written there.
    pub unsafe fn wrap(pointer: &'a *mut T) -> Self {
        Self(OutArray { start: *pointer, room: 1, _call: PhantomData })
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Does nothing if the pointer is null.
    pub fn put(&self, value: T) {
        self.0.put([value]);
    }
}

/// The place for an array of results.
pub struct OutArray<'a, T> {
    start: *mut T,
    room: usize,
    _call: PhantomData<&'a ()>,
}

impl<'a, T> OutArray<'a, T> {
    /// # Safety
    /// The pointer is null, or `room` items can be written there.
    pub unsafe fn wrap(pointer: &'a *mut T, room: u32) -> Self {
        Self { start: *pointer, room: if pointer.is_null() { 0 } else { room as usize }, _call: PhantomData }
    }

    pub fn is_null(&self) -> bool {
        self.start.is_null()
    }

    /// How many items fit. It is 0 for null.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Writes as many of `values` as fit, and does not evaluate the others.
    pub fn put(&self, values: impl IntoIterator<Item = T>) {
        for (index, value) in values.into_iter().take(if self.is_null() { 0 } else { self.room }).enumerate()
        {
            // SAFETY: the item is one of those that the caller of `wrap` has promised.
            unsafe { self.start.wrapping_add(index).write_unaligned(value) };
        }
    }
}

/// The place for the value of a query.
#[derive(Clone, Copy)]
pub struct OutBytes<'a> {
    bytes: Option<RawBytesMut<'a>>,
}

impl<'a> OutBytes<'a> {
    /// # Safety
    /// The pointer is null, or `size` bytes can be written there.
    pub unsafe fn wrap<T>(pointer: &'a *mut T, size: usize) -> Self {
        // SAFETY: the caller has promised these bytes.
        Self { bytes: (!pointer.is_null()).then(|| unsafe { RawBytesMut::new(pointer.cast(), size) }) }
    }

    pub fn is_null(self) -> bool {
        self.bytes.is_none()
    }

    /// Returns `None` for null.
    pub fn raw(self) -> Option<RawBytesMut<'a>> {
        self.bytes
    }

    /// Fails if the value does not fit. Does nothing if the pointer is null.
    pub fn put(self, value: &[u8]) -> ClResult {
        if let Some(room) = self.bytes {
            ensure(room.len() >= value.len(), CL_INVALID_VALUE)?;
            room.slice(0..value.len()).copy_from(value.into());
        }
        Ok(())
    }
}
