//! How the library is linked, so that it is safe in any program, and how it comes with `cargo install`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// `cargo install` keeps only programs, so `telecl` then carries the library within it. The repository's own
/// configuration sets this variable to 0, and `cargo install --git` does not read that.
const BUNDLE: &str = "BUNDLE_LIBTELECL";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed={BUNDLE}");
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if is_linux {
        link_for_linux();
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo names a folder"));
    let is_bundled = is_linux && env::var_os(BUNDLE).is_none_or(|value| value != "0");
    let library = if is_bundled { build_library(&out.join("library")) } else { Vec::new() };
    fs::write(out.join("bundled"), library).expect("the folder can be written in");
}

/// Runs the alias in `.cargo/config.toml`.
fn build_library(folder: &Path) -> Vec<u8> {
    for sources in ["src", "../cli", "../proto", "../.cargo"] {
        println!("cargo::rerun-if-changed={sources}");
    }
    let [cargo, target] = ["CARGO", "TARGET"].map(|name| env::var_os(name).expect("cargo sets it"));
    let built = Command::new(cargo)
        .arg("build-library")
        .env("CARGO_BUILD_TARGET", &target)
        .env("CARGO_TARGET_DIR", folder)
        .envs([(BUNDLE, "0"), ("CARGO_PROFILE_DIST_STRIP", "true")])
        .status();
    assert!(built.is_ok_and(|status| status.success()), "the library does not build");
    fs::read(folder.join(target).join("dist/libtelecl.so")).expect("the library has been built")
}

fn link_for_linux() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/no-crypto-destructors.ld");
    println!("cargo::rerun-if-changed={script}");
    // A loader may `dlclose` a driver, but this one leaves an exit handler behind.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rustc-cdylib-link-arg=-T{script}");
    // See `sys/linux/thread_locals.rs`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--defsym=__cxa_thread_atexit_impl=telecl_at_thread_exit");
}
