#!/usr/bin/env bash
# Usage: wheel.sh [REQUIREMENT]
#
# Installs this machine's wheel, or what pip makes of REQUIREMENT, in a new virtual environment, and uses its server and
# its client.
set -euo pipefail
cd "$(dirname "$0")/../.."
raytrace=$PWD/target/release/raytrace scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bin=$scratch/env/bin

python3 -m venv "$scratch/env"
"$bin/pip" install --quiet --disable-pip-version-check "${1:-$(echo target/packages/*_"$(uname -m)".whl)}" pyopencl
"$bin/telecl" install
# One client lists the platforms with no launcher, and then renders.
# shellcheck disable=SC2016 # The inner shell expands these.
tests/deploy/render.sh "$bin/telecld" "$raytrace" sh -ec '
  "$0/python" -c "import pyopencl; print(pyopencl.get_platforms())" | grep -F "(TeleCL)"
  exec "$0/telecl" run -- "$@"' "$bin" "$raytrace"
echo "All is well."
