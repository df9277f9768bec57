#!/usr/bin/env bash
# Usage: run.sh PLATFORM telecl|raytrace|scenarios|random [ARGUMENT]...
#
# Runs a program of another platform as a client: x86_64 under glibc 2.17's own dynamic loader, aarch64 under QEMU with
# that glibc, and windows under Wine.
set -euo pipefail
platform=$1 target=$(realpath "$(dirname "$0")/../../target")
stage=$target/stages/$platform sysroot=$target/tools/cross/$platform-conda-linux-gnu/sysroot
case $2 in
  telecl) program=$stage/client/bin/telecl ;;
  raytrace) program=$stage/demo/bin/raytrace ;;
  *) program=$target/clients/$platform/$2 ;;
esac
# Under QEMU, glibc 2.17's loader crashes in any program if the pages are larger than 4 KiB.
[ -z "${QEMU_PAGESIZE:-}" ] || sysroot=/usr/aarch64-linux-gnu
libgcc=("$target/tools/cross/lib/gcc/$platform"-*/*)
libraries=$stage/client/lib/telecl/loader:$sysroot/lib64:${libgcc[0]}

case $platform in
  x86_64) exec "$sysroot/lib64/ld-linux-x86-64.so.2" --library-path "$libraries" "$program" "${@:3}" ;;
  aarch64) exec qemu-aarch64 -L "$sysroot" -E "LD_LIBRARY_PATH=$libraries" "$program" "${@:3}" ;;
esac
export LC_ALL=C.UTF-8 WINEPREFIX=$target/clients/windows/wine WINEDEBUG=-all WINEDLLOVERRIDES=opencl=n
for name in TELECL_CONFIG TELECL_CACHE_DIR; do
  [ "${!name:-}" != /dev/null ] || export $name=NUL
done
[ "$2" = telecl ] || set -- "$1" "$2" run -- "$program.exe" "${@:3}"
exec wine "$stage/client/telecl.exe" "${@:3}"
