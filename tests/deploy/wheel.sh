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
# The client renders with nothing but what pip has installed. Then Python must see TeleCL with no launcher.
# shellcheck disable=SC2016 # The inner shell expands these.
tests/deploy/render.sh "$bin/telecld" "$raytrace" sh -ec '
  "$0/telecl" run -- "$@"
  "$0/telecl" install
  "$0/python" -c "import pyopencl; print(pyopencl.get_platforms())" | grep -F "(TeleCL)"' "$bin" "$raytrace"
echo "All is well."
