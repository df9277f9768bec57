//! A client's handling of notices, replies and chunks.

#![no_main]

libfuzzer_sys::fuzz_target!(init: telecl_fuzz::sow(telecl::fuzz::seeds()), |input: &[u8]| telecl::fuzz::notices(input));
