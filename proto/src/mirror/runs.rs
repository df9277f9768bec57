//! Runs are the parts of a range that a sparse transfer carries. On the wire, each is two numbers: the gap since the
//! previous run, and its own length.

use std::ops::Range;

use opencl_sys::CL_INVALID_VALUE;

use crate::ClResult;
use crate::extent::range_within;

/// The runs are in ascending order, and do not overlap.
pub type Runs = Vec<Range<usize>>;

/// Appends a run, or lengthens the last one if it ends where this starts.
pub fn push(runs: &mut Runs, run: Range<usize>) {
    match runs.last_mut() {
        Some(last) if last.end >= run.start => last.end = last.end.max(run.end),
        _ => runs.push(run),
    }
}

pub fn bytes(runs: &[Range<usize>]) -> usize {
    runs.iter().map(Range::len).sum()
}

pub fn encode(runs: &[Range<usize>]) -> Vec<u64> {
    let mut end = 0;
    runs.iter()
        .flat_map(|run| [run.start - std::mem::replace(&mut end, run.end), run.len()].map(|n| n as u64))
        .collect()
}

/// Decodes the runs that `words` describe from `start` on. It fails unless they end within `size` and hold exactly `len` bytes.
pub fn decode(words: &[u64], start: usize, size: usize, len: usize) -> ClResult<Runs> {
    let mut end = start;
    let decode = |pair: &[u64]| {
        let &[gap, len @ 1..=u64::MAX] = pair else { return Err(CL_INVALID_VALUE) };
        let run = range_within(range_within(end, gap as usize, size)?.end, len as usize, size)?;
        end = run.end;
        Ok(run)
    };
    let runs: Runs = words.chunks(2).map(decode).collect::<ClResult<_>>()?;
    crate::ensure(bytes(&runs) == len, CL_INVALID_VALUE).map(|()| runs)
}
