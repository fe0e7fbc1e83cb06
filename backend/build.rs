//! Builds the Wasm filter, which the binary carries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-wasip1";

fn main() {
    for input in ["core/src", "core/Cargo.toml", "filter", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    add_target();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    // Cargo holds a lock on its own folder. This one, beside it, serves every profile.
    let folder = out.ancestors().nth(4).expect("OUT_DIR is in the target folder").join("wasm");
    let status = Command::new(env::var_os("CARGO").expect("Cargo sets CARGO"))
        .args(["build", "--locked", "--package", "toolgate-filter", "--profile", "filter"])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&folder)
        // Flags and wrappers meant for the host would break or repeat this build.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("Cargo runs");
    assert!(status.success(), "the filter did not build; try `rustup target add {TARGET}`");
    let built = folder.join(TARGET).join("filter/toolgate_filter.wasm");
    fs::copy(built, out.join("filter.wasm")).expect("the filter can be copied");
}

/// Adds the Wasm target if it is missing. Without rustup, the build's own error says what to do.
fn add_target() {
    let rustc = env::var_os("RUSTC").expect("Cargo sets RUSTC");
    let printed = Command::new(rustc).args(["--print=target-libdir", "--target", TARGET]).output();
    let library = String::from_utf8_lossy(&printed.expect("rustc runs").stdout).into_owned();
    if !Path::new(library.trim()).exists() {
        let _ = Command::new("rustup").args(["target", "add", TARGET]).status();
    }
}
