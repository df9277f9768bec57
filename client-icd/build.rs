//! A loader may `dlclose` a driver, but this one leaves threads and exit handlers behind.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
