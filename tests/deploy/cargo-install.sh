#!/usr/bin/env bash
# Installs the last commit with `cargo install --git`, and uses its server and its client.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..") scratch=$(mktemp -d)
raytrace=$repository/target/release/raytrace
trap 'rm -rf "$scratch"' EXIT

cd "$scratch"
cargo install --locked --root . --git "file://$repository" telecl-server telecl-client
"$repository/tests/deploy/render.sh" "$PWD/bin/telecld" "$raytrace" "$PWD/bin/telecl" run -- "$raytrace"
[ "$(stat -c %s lib/telecl/libtelecl.so)" -lt $((10 << 20)) ]
echo "All is well."
