//! The reading of build options, directives and macros.

#![no_main]

const SEED: &str =
    "#define A(x) <x.h>\n#define S(x) #x\n#include A(b) // c\n#include S(d##e)\n-I \"a b\" -DA=1";

libfuzzer_sys::fuzz_target!(init: telecl_fuzz::sow([SEED.into()]), |input: &[u8]| telecl::fuzz::includes(input));
