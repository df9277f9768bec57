//! Finds the files that cargo has built, and compiles the C programs that test them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The clone in which this program was built. If the program has been copied to a machine that lacks that clone, it
/// is the current folder.
pub fn repository() -> &'static Path {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        let original = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        std::env::current_dir().ok().filter(|_| !original.is_dir()).unwrap_or(original.into())
    });
    &ROOT
}

/// The path of a built file such as `telecld`, from the same build as the running program.
pub fn built(name: &str) -> PathBuf {
    let program = std::env::current_exe().expect("the running program has a path");
    let folder = program.parent().expect("a program is in a folder");
    if folder.ends_with("deps") { folder.with_file_name(name) } else { folder.join(name) }
}

/// Compiles C sources of the repository into one program or `.so` file, with the system's OpenCL loader.
pub fn compile(sources: &[PathBuf], out: &Path) -> anyhow::Result<()> {
    let mut command = std::process::Command::new("cc");
    command
        .args(["-O2", "-g", "-Wall", "-Wextra", "-pthread"])
        .args(sources)
        .arg("-lOpenCL")
        .arg("-o")
        .arg(out);
    if out.extension().is_some_and(|ending| ending == "so") {
        command.args(["-shared", "-fPIC"]);
    }
    crate::run(&mut command)?.success().map(drop)
}

/// Compiles the driver that does nothing, `tests/drivers/empty.c`, in a new folder inside `parent`. Returns that
/// folder, for `OCL_ICD_VENDORS`.
pub fn empty_driver(parent: &Path) -> anyhow::Result<PathBuf> {
    let folder = tempfile::tempdir_in(parent)?.keep();
    let library = folder.join("libempty.so");
    compile(&[repository().join("tests/drivers/empty.c")], &library)?;
    std::fs::write(folder.join("empty.icd"), library.as_os_str().as_encoded_bytes())?;
    Ok(folder)
}

/// Compiles the scenarios, or copies what an earlier run has made of the same sources. That takes several seconds, and
/// the suite is started many times over.
pub fn compile_scenarios(out: &Path) -> anyhow::Result<()> {
    let files = std::fs::read_dir(repository().join("tests/scenarios"))?;
    let texts = files.map(|file| std::fs::read(file?.path())).collect::<Result<BTreeSet<_>, _>>()?;
    // Another Debian root has another compiler and C library.
    let compiler = crate::run(std::process::Command::new("cc").arg("--version"))?.success()?.stdout;
    let kept = built(&format!(
        "scenarios-{:x}",
        BuildHasherDefault::<DefaultHasher>::new().hash_one((texts, compiler))
    ));
    if !kept.exists() {
        let draft = kept.with_extension(std::process::id().to_string());
        compile(&scenario_sources()?, &draft)?;
        std::fs::rename(draft, &kept)?;
    }
    Ok(std::fs::copy(kept, out).map(drop)?)
}

/// The sources of the program that holds every scenario.
fn scenario_sources() -> anyhow::Result<Vec<PathBuf>> {
    let files =
        std::fs::read_dir(repository().join("tests/scenarios"))?.map(|entry| entry.map(|entry| entry.path()));
    let mut sources = files.collect::<Result<Vec<_>, _>>()?;
    sources.retain(|path| path.extension().is_some_and(|ending| ending == "c"));
    sources.sort();
    Ok(sources)
}
