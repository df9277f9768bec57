#!/usr/bin/env bash
# Usage: stage.sh BUILT STAGE [NATIVE]
#
# Copies the programs in BUILT to the layout in which they are installed, under STAGE/server, STAGE/client and
# STAGE/demo. It adds their man pages, shell completions and third-party notices. If the programs cannot run on this
# machine, those in NATIVE write the pages.
set -euo pipefail
built=$1 stage=$2 native=${3:-$1} scripts=$(dirname "$0")
copy() { install -D -s --strip-program "${STRIP:-strip}" "$@"; }

rm -rf "$stage"
umask 022
if [ -e "$built/telecl.dll" ]; then
  copy -t "$stage/client" "$built"/telecl.{exe,dll}
  "$scripts/../loader/build.sh" "$stage/client"
  "$scripts/notices.sh" telecl-client "$stage/client"
  exit
fi
copy "$built/telecld" "$stage/server/bin/telecld"
copy "$built/telecl" "$stage/client/bin/telecl"
copy -m 0644 "$built/libtelecl.so" "$stage/client/lib/telecl/libtelecl.so"
"$scripts/../loader/build.sh" "$stage/client/lib/telecl"
copy "$built/raytrace" "$stage/demo/bin/raytrace"
"$native/telecld" manual "$stage/server/share"
"$native/telecl" manual "$stage/client/share"
gzip -9n "$stage"/*/share/man/man1/*

"$scripts/notices.sh" telecl-server "$stage/server/share/doc/telecl-server"
"$scripts/notices.sh" telecl-client "$stage/client/share/doc/telecl-client"
"$scripts/notices.sh" telecl-tests "$stage/demo/share/doc/telecl-demo"
