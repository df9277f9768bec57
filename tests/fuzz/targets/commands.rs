//! A worker's handling of commands and chunks, on the machine's own driver.

#![no_main]

libfuzzer_sys::fuzz_target!(init: telecl_fuzz::sow(telecld::fuzz::seeds()), |input: &[u8]| telecld::fuzz::commands(input));
