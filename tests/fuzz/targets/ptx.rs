//! The reading of kernels' signatures from NVIDIA's binaries.

#![no_main]

const SEED: &str =
    ".entry k(\n.param .u64 .ptr .global .align 4 k_param_0,\n.param .align 8 .b8 k_param_1[16]\n)";

libfuzzer_sys::fuzz_target!(init: telecl_fuzz::sow([SEED.into()]), |input: &str| telecld::fuzz::ptx(input));
