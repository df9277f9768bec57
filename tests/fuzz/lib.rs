//! What the targets share.

/// Puts valid inputs in the corpus that libFuzzer was given, so that it starts from deep inside the code.
pub fn sow(seeds: impl IntoIterator<Item = Vec<u8>>) {
    let Some(corpus) = std::env::args().skip(1).find(|argument| std::path::Path::new(argument).is_dir())
    else {
        return;
    };
    for (index, seed) in seeds.into_iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus can be written");
    }
}
