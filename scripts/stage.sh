#!/usr/bin/env bash
# Lays out what has been built as it is to be installed, under STAGE/server and STAGE/client.
set -euo pipefail
built=$1 stage=$2

rm -rf "$stage"
umask 022
install -D -s "$built/telecld" "$stage/server/bin/telecld"
install -D -s "$built/telecl" "$stage/client/bin/telecl"
install -D -s -m 0644 "$built/libtelecl.so" "$stage/client/lib/telecl/libtelecl.so"
install -D -s "$built/raytrace" "$stage/demo/bin/raytrace"
"$built/telecld" manual "$stage/server/share"
"$built/telecl" manual "$stage/client/share"
gzip -9n "$stage"/*/share/man/man1/*
