#!/usr/bin/env bash
# Usage: cross.sh x86_64|aarch64|windows COMMAND...
#
# Runs a command that builds for a platform: Linux with glibc 2.17, or Windows. CC and STRIP name its tools, and cargo
# builds in target/cross/PLATFORM. The folder is not shared, because the linker for x86-64 also links the build scripts.
# platforms.mk installs the toolchain.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
tools=$root/target/tools/cross

case $1 in
  x86_64 | aarch64) target=$1-unknown-linux-gnu prefix=$tools/bin/$1-conda-linux-gnu ;;
  windows)
    target=x86_64-pc-windows-gnu prefix=x86_64-w64-mingw32
    # conda-forge has no standard library for this target, so it is built from its source.
    export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
    ;;
  *) echo "$0: no such platform: $1" >&2 && exit 2 ;;
esac
name=${target//-/_}
export PATH=$tools/bin:$PATH CARGO_TARGET_DIR=$root/target/cross/$1 CARGO_BUILD_TARGET=$target
export CC=$prefix-gcc STRIP=$prefix-strip HOST_CC=cc "CC_$name=$prefix-gcc" "AR_$name=$prefix-ar"
export "CARGO_TARGET_${name^^}_LINKER=$prefix-gcc"
exec "${@:2}"
