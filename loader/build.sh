#!/usr/bin/env bash
# Usage: [CC=COMPILER] build.sh FOLDER
#
# Builds the loader as FOLDER/loader, where FOLDER is that of TeleCL's library.
set -euo pipefail
source=$(dirname "$0") out=$1/loader cc=${CC:-cc}

mkdir -p "$out"
flags=(-O2 -s -shared -Wall -Wextra -Werror "$source/loader.c")
if [[ $("$cc" -dumpmachine) = *mingw* ]]; then
  "$cc" "${flags[@]}" -o "$out/OpenCL.dll"
else
  # The second folder is for the image's layer, which has the loader where the system looks for libraries.
  "$cc" "${flags[@]}" -fPIC -ldl -o "$out/libOpenCL.so.1" -Wl,-soname,libOpenCL.so.1 \
    -Wl,--version-script,"$source/versions.map" -Wl,-rpath,"\$ORIGIN/..:/usr/local/lib/telecl"
  chmod 0644 "$out/libOpenCL.so.1"
  # Some programs load it by this name. It is no link, since a wheel cannot hold one.
  cp "$out/libOpenCL.so.1" "$out/libOpenCL.so"
fi
