#!/usr/bin/env bash
# Builds the images for the other tests, from what `make stage` has left.
set -euo pipefail
# shellcheck source=tests/deploy/common.sh
. "$(dirname "$0")/common.sh"

make_debian_root bookworm
podman image exists debian:bookworm-slim || tar -C "$work/debian-bookworm" -c . | podman import --quiet - debian:bookworm-slim
build() {
  podman build --quiet --network host --pull-never --build-arg BINARIES=staged --build-arg BUILDER=debian:bookworm-slim \
    --file deploy/container/Dockerfile --target "$1" --tag "$2" .
}
build server "$server_image"
build demo "$demo_image"
build client "telecl-client:$version"
build client-with-loader "telecl-client:$version-loader"
build runnable-client "telecl-client:$version-debian"

for image in "server $server_image" "demo $demo_image" "client $demo_image" "client telecl-client:$version"; do
  has_notices "$(podman image mount "${image#* }")/usr/local" "${image% *}"
  podman image unmount "${image#* }" >/dev/null
done
