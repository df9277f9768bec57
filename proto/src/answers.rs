//! Reading typed values out of a driver's answers.

use bytes::Bytes;
use opencl_sys::*;

use crate::v1::{Answer, Answers};
use crate::{ClResult, check};

impl Answer {
    pub fn into_result(self) -> ClResult<Bytes> {
        check(self.code).map(|()| self.value)
    }
}

impl<T: Into<Bytes>> From<ClResult<T>> for Answer {
    fn from(result: ClResult<T>) -> Self {
        match result {
            Ok(value) => Self { code: 0, value: value.into() },
            Err(code) => Self { code, value: Bytes::new() },
        }
    }
}

impl Answers {
    /// Collects the answer that `ask` gives for each of `names`.
    pub fn collect(names: impl IntoIterator<Item = u32>, ask: impl Fn(u32) -> ClResult<Vec<u8>>) -> Self {
        Self { by_name: names.into_iter().map(|name| (name, ask(name).into())).collect() }
    }

    /// Returns the value, or the driver's error. A query that was never asked counts as invalid.
    pub fn get(&self, name: u32) -> ClResult<Bytes> {
        self.by_name.get(&name).ok_or(CL_INVALID_VALUE)?.clone().into_result()
    }

    pub fn set(&mut self, name: u32, value: impl Into<Bytes>) {
        self.by_name.insert(name, Ok(value).into());
    }

    /// An unsigned number of any width, or 0 if there is none.
    pub fn number(&self, name: u32) -> u64 {
        self.by_name.get(&name).map_or(0, |answer| number(&answer.value))
    }

    /// An array of `size_t`.
    pub fn sizes(&self, name: u32) -> Vec<u64> {
        self.get(name).unwrap_or_default().chunks_exact(8).map(number).collect()
    }

    /// Whether the device that gave these answers has the extension.
    pub fn has_extension(&self, name: &str) -> bool {
        self.text(CL_DEVICE_EXTENSIONS).split_whitespace().any(|other| other == name)
    }

    /// Makes a device's memory look no larger than a quota, so that programs size themselves to it.
    pub fn limit_memory(&mut self, quota: Option<u64>) {
        for name in
            [CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE]
        {
            if let Some(quota) = quota.filter(|&quota| quota < self.number(name)) {
                self.set(name, quota.to_le_bytes().to_vec());
            }
        }
    }

    /// A string, or an empty one if there is none.
    pub fn text(&self, name: u32) -> String {
        String::from_utf8_lossy(until_nul(&self.get(name).unwrap_or_default())).into_owned()
    }
}

/// The little-endian number in the first 8 bytes or fewer.
pub fn number(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h, ..] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)),
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The major and minor number in "OpenCL 3.0 ..." or "OpenCL C 1.2 ...".
pub fn version_in(text: &str) -> (u32, u32) {
    let parse = |word: &str| {
        let (major, minor) = word.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    text.split(' ').take(3).find_map(parse).unwrap_or((1, 0))
}
