#!/usr/bin/env bash
# Runs a container with no driver as the client of a server's container, over TCP and over a mounted socket. Then it
# runs the Compose file.
set -euo pipefail
# shellcheck source=tests/deploy/common.sh
. "$(dirname "$0")/common.sh"
[ "${1:-}" = inside ] || isolate tests/deploy/containers.sh
furnish
# The containers of an earlier run ended with that run's namespaces, so their records are stale.
rm -rf "$work"/{run,tmp,networks}
podman rm --all --force --time 0 >/dev/null && podman volume rm --all --force >/dev/null
out=$(mktemp -d -p /run) && chmod 777 "$out"
small=(--width 320 --samples 4)

step "The server runs as its own user, with no capability, and with its sandbox on"
podman network create farm >/dev/null
podman run --detach --name server --network farm --cap-drop all --read-only --volume /var/lib/telecl \
  --volume socket:/run/telecl "$server_image" serve --listen 0.0.0.0:7463 --listen unix:/run/telecl/telecld.sock >/dev/null
eventually podman exec server test -S /run/telecl/telecld.sock
says 7463 podman exec server id -u
says "ok    sandbox" podman exec server telecld doctor
podman run --rm --network none --volume "$PWD/target/stage/demo/bin:/demo" --volume "$out:/out" --entrypoint /demo/raytrace \
  "$server_image" /out/direct.png "${small[@]}"

step "The client's image has no platform of its own"
says "Number of platforms                               0" podman run --rm --network none "$demo_image" clinfo

use() {
  says "(TeleCL)" podman run --rm "${@:2}" "$demo_image" clinfo
  podman run --rm --volume "$out:/out" "${@:2}" "$demo_image" raytrace "/out/$1.png" "${small[@]}"
  cmp "$out/direct.png" "$out/$1.png"
}
step "Over TCP"
use tcp --network farm --env TELECL_SERVERS="$(podman exec server telecld invite job --address server:7463)"
step "Over a mounted socket"
use socket --network none --volume socket:/run/telecl --group-add 7463 --env TELECL_SERVERS=unix:///run/telecl/telecld.sock
says identity=uid-1000 podman logs server

step "The client's layer, in another image"
printf 'FROM %s\nCOPY --from=telecl-client:%s / /\n' "$server_image" "$version" >/run/Layered
podman build --quiet --pull-never --tag layered --file /run/Layered "$(mktemp -d -p /run)" >/dev/null
podman run --rm --network none --volume socket:/run/telecl --entrypoint telecl layered doctor --servers unix:///run/telecl/telecld.sock >/dev/null

step "The client's image as it is, and the layer with a loader in an image that has none"
on_socket=(--network none --volume socket:/run/telecl --group-add 7463 --env TELECL_SERVERS=unix:///run/telecl/telecld.sock)
says "ok    kernel" podman run --rm "${on_socket[@]}" "telecl-client:$version-debian"
printf 'FROM debian:bookworm-slim\nCOPY --from=telecl-client:%s-loader / /\n' "$version" >/run/Layered
podman build --quiet --pull-never --tag bare --file /run/Layered "$(mktemp -d -p /run)" >/dev/null
podman run --rm "${on_socket[@]}" --volume "$PWD/target/stage/demo/bin:/demo" --volume "$out:/out" bare /demo/raytrace /out/bare.png "${small[@]}"
cmp "$out/direct.png" "$out/bare.png"

step "A worker has a system-call filter beyond the container's own"
# shellcheck disable=SC2016
filters=$(podman exec server sh -c 'for pid in /proc/[0-9]*; do
  if grep -qs "^telecld.worker" $pid/cmdline -a; then grep Seccomp_filters $pid/status; fi; done | head -1')
[ "${filters##*[[:space:]]}" -ge 2 ] || fail "$filters"
podman stop server >/dev/null
says stopping podman logs server

step "The Compose file"
podman system service --time 0 unix:///run/podman.sock &
eventually test -S /run/podman.sock
says "picture.png" env DOCKER_HOST=unix:///run/podman.sock docker-compose -f deploy/container/compose.yaml config
DOCKER_HOST=unix:///run/podman.sock docker-compose -f deploy/container/compose.yaml run --rm -T render </dev/null | tee "$out/compose"
[ "$(grep -c ' open ' "$out/compose")" = 2 ] || fail "the name did not lead to both servers"
podman run --rm --network none --volume telecl_pictures:/pictures "$demo_image" test -s /pictures/picture.png
says "Added to /var/lib/telecl/deny-list" env DOCKER_HOST=unix:///run/podman.sock \
  docker-compose -f deploy/container/compose.yaml run --rm -T --entrypoint telecld invite revoke render </dev/null
has_heard() { podman logs "$1" 2>&1 | grep "the deny list revokes render"; }
eventually has_heard telecl-server-1 && eventually has_heard telecl-server-2
echo "All is well."
