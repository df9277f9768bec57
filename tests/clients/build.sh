#!/usr/bin/env bash
# Usage: scripts/cross.sh PLATFORM tests/clients/build.sh PLATFORM
#
# Builds the scenarios and the random tester for a platform, in target/clients/PLATFORM.
set -euo pipefail
cd "$(dirname "$0")/../.."
out=target/clients/$1 stage=target/stages/$1
mkdir -p "$out/include"
ln -sfn /usr/include/CL "$out/include/CL"
compile() { "$CC" -O2 -Wall -Wextra -pthread -I "$out/include" "$@"; }

if [ "$1" != windows ]; then
  for program in scenarios random; do
    # Without -fPIC, `stdout` is copied into the program, and is invalid there under glibc 2.17's loader.
    compile -fPIC -include tests/clients/old_glibc.h tests/$program/*.c -L "$stage/client/lib/telecl/loader" -lOpenCL -o "$out/$program"
  done
  exit
fi

own=tests/clients/windows
# The compiler would check the formats against those of Microsoft's `printf`, but MinGW's is used.
flags=(-static -Wno-format -I "$own" -include "$own/posix.h" "$own/posix.c" "$stage/client/loader/OpenCL.dll")
shopt -s extglob
# Those files hold programs that need Linux, and no scenario.
compile tests/scenarios/!(neighbours|sharing).c "${flags[@]}" -o "$out/scenarios.exe"
compile tests/random/!(child).c "$own/child.c" "${flags[@]}" -Wl,--wrap=_exit -o "$out/random.exe"

cargo build --profile dist --locked --package telecl-tests --bin raytrace
install -D -t "$stage/demo/bin" "$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/dist/raytrace.exe"

export WINEPREFIX=$PWD/$out/wine WINEDEBUG=-all
[ -e "$WINEPREFIX" ] || wineboot --init
system=$WINEPREFIX/drive_c/windows/system32
[ -e "$system/bcryptprimitives.dll" ] || compile -shared "$own/random_source.c" -o "$system/bcryptprimitives.dll"
# Wine's own would pass calls to this machine's driver.
rm -f "$system/opencl.dll"
