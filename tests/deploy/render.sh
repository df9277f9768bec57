#!/usr/bin/env bash
# Usage: render.sh TELECLD RAYTRACE CLIENT...
#
# Starts that server over TLS, and checks that the client, which gets the demo's arguments, renders the same picture as
# RAYTRACE does on the driver. It runs in a new folder, so all paths must be absolute.
set -euo pipefail
scratch=$(mktemp -d) port=$((20000 + $$ % 10000))
trap 'kill "${server:-}" 2>/dev/null; rm -rf "$scratch"' EXIT
cd "$scratch"

TELECL_SERVERS=$("$1" invite guest --address 127.0.0.1:$port --state-dir state 2>log)
"$1" serve --listen 127.0.0.1:$port --state-dir state 2>log &
server=$!
timeout 60 sh -c 'until grep -q "listening on" log; do sleep 0.2; done'
"$2" direct.png --width 160
TELECL_SERVERS=$TELECL_SERVERS HOME=$scratch "${@:3}" remote.png --width 160
cmp direct.png remote.png
grep -q 'session started' log
