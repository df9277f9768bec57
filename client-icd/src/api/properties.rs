//! Reading a list of keys and values.

use telecl_proto::{ClResult, ensure};

/// Returns each key with its value, in order. A key that has occurred before gives the error `repeated` instead.
pub fn pairs<T: Copy + PartialEq>(list: &[T], repeated: i32) -> impl Iterator<Item = ClResult<(T, T)>> {
    list.chunks_exact(2).enumerate().map(move |(index, pair)| {
        let is_new = !list.iter().step_by(2).take(index).any(|&key| key == pair[0]);
        ensure(is_new, repeated).map(|()| (pair[0], pair[1]))
    })
}

pub fn value_of(list: &[u64], key: u64) -> Option<u64> {
    list.chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1])
}
