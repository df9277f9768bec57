//! The reading of patches and runs.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: (usize, Vec<u64>, &[u8])| {
    let (offset, words, lines) = input;
    telecl::fuzz::patch(offset, lines);
    let len = words.iter().skip(1).step_by(2).fold(0u64, |sum, &len| sum.wrapping_add(len)) as usize;
    if let Ok(runs) = telecl_proto::mirror::runs::decode(&words, offset, 1 << 40, len) {
        assert!(runs.iter().all(|run| offset <= run.start && run.start < run.end && run.end <= 1 << 40));
    }
});
