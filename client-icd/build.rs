//! How the library is linked, so that it is safe in any program.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        link_for_linux();
    }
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
