#!/usr/bin/env bash
# Builds the server's image for Intel's GPUs. Its driver must serve simulated GPUs of an old and a new generation.
set -euo pipefail
# shellcheck source=tests/deploy/common.sh
. "$(dirname "$0")/common.sh"
base=debian:forky-slim image=telecl-server:$version-intel

if [ "${1:-}" != inside ]; then
  make_debian_root forky
  # The base image gets this machine's settings for reaching the Debian mirror.
  cp /etc/apt/apt.conf.d/* "$work/debian-forky/etc/apt/apt.conf.d"
  podman image exists $base || tar -C "$work/debian-forky" -c . | podman import --quiet - $base
  podman build --quiet --network host --pull-never --build-arg BINARIES=staged --build-arg BUILDER=$base \
    --build-arg BASE=$base --build-arg DRIVER=intel --file deploy/container/Dockerfile --target server --tag "$image" .
  isolate tests/deploy/intel-image.sh
fi
furnish
rm -rf "$work"/{run,tmp,networks}

# Tiger Lake runs under Linux's i915 driver, and Battlemage only under xe. Each simulated GPU is given its numbers
# of slices, sub-slices and execution units.
for device in tgllp:1x6x16 bmg:5x4x8; do
  family=${device%:*}
  step "A simulated $family device is served"
  podman run --rm --network none --cap-drop all --env NEOReadDebugKeys=1 --env SetCommandStreamReceiver=1 \
    --env UseAubStream=0 --env AUBDumpCaptureFileName=/dev/null --env "ProductFamilyOverride=$family" \
    --env "HardwareInfoOverride=${device#*:}" "$image" doctor |
    tee /dev/stderr | grep -E '^ok +device .*Intel' >/dev/null || fail "the image's driver has no $family device"
done
