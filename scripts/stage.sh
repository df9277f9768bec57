#!/usr/bin/env bash
# Usage: stage.sh BUILT STAGE
#
# Copies the programs in BUILT to the layout in which they are installed, under STAGE/server, STAGE/client and
# STAGE/demo. It adds their man pages, shell completions and third-party notices.
set -euo pipefail
built=$1 stage=$2

rm -rf "$stage"
umask 022
install -D -s "$built/telecld" "$stage/server/bin/telecld"
install -D -s "$built/telecl" "$stage/client/bin/telecl"
install -D -s -m 0644 "$built/libtelecl.so" "$stage/client/lib/telecl/libtelecl.so"
"$(dirname "$0")/../loader/build.sh" "$stage/client/lib/telecl"
install -D -s "$built/raytrace" "$stage/demo/bin/raytrace"
"$built/telecld" manual "$stage/server/share"
"$built/telecl" manual "$stage/client/share"
gzip -9n "$stage"/*/share/man/man1/*

notices=$(dirname "$0")/notices.sh
"$notices" telecl-server "$stage/server/share/doc/telecl-server"
"$notices" telecl-client "$stage/client/share/doc/telecl-client"
"$notices" telecl-tests "$stage/demo/share/doc/telecl-demo"
