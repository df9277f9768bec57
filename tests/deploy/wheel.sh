#!/usr/bin/env bash
# Usage: wheel.sh [REQUIREMENT]
#
# Installs this machine's wheel, or what pip makes of REQUIREMENT, in a new virtual environment, and uses its server and
# its client.
set -euo pipefail
cd "$(dirname "$0")/../.."
raytrace=$PWD/target/stage/demo/bin/raytrace scratch=$(mktemp -d)
trap 'kill "${server:-}" 2>/dev/null; rm -rf "$scratch"' EXIT
bin=$scratch/env/bin

python3 -m venv "$scratch/env"
"$bin/pip" install --quiet --disable-pip-version-check "${1:-$(echo target/packages/*_"$(uname -m)".whl)}" pyopencl
tests/deploy/render.sh "$bin/telecld" "$raytrace" "$bin/telecl" run -- "$raytrace"

cd "$scratch"
export PATH=$bin:$PATH TELECL_SERVERS=unix://$scratch/socket TELECL_CONFIG=/dev/null TELECL_CACHE_DIR=/dev/null
telecld serve --listen "unix:$scratch/socket" --state-dir state 2>log &
server=$!
timeout 60 sh -c 'until [ -S socket ]; do sleep 0.2; done'
telecl install
python -c 'import pyopencl; print(pyopencl.get_platforms())' | grep -F '(TeleCL)'
echo "All is well."
