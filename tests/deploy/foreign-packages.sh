#!/usr/bin/env bash
# Installs the clients for aarch64 and Windows from their packages, and renders the demo with each, under QEMU or Wine.
# A 32-bit program must get no platform.
set -euo pipefail
target=$(realpath "$(dirname "$0")/../../target") scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
packages=$target/packages native=$target/stages/x86_64
render() { "$target/../tests/deploy/render.sh" "$native/server/bin/telecld" "$native/demo/bin/raytrace" "$@"; }
cd "$scratch"

mkdir -p tarball rpm deb/var/lib/dpkg
tar -xf "$packages"/*-aarch64.tar.gz -C tarball --strip-components 1
dpkg --root deb --force-architecture --force-depends --install "$packages"/telecl-client_*_arm64.deb
rpm --root "$scratch/rpm" --install --ignorearch --nodeps "$packages"/telecl-client-*.aarch64.rpm
"$target/python/bin/python" -m installer --prefix wheel "$packages"/*_aarch64.whl
arm=(qemu-aarch64 -L /usr/aarch64-linux-gnu)
for prefix in tarball deb/usr rpm/usr wheel; do
  render "${arm[@]}" "$scratch/$prefix/bin/telecl" run -- "${arm[@]}" "$target/stages/aarch64/demo/bin/raytrace"
done

# arm-server.sh runs the Debian package's server, so the others need only be the same.
dpkg-deb --extract "$packages"/telecl-server_*_arm64.deb deb
rpm --root "$scratch/rpm" --install --ignorearch --nodeps --noscripts "$packages"/telecl-server-*.aarch64.rpm
for prefix in tarball rpm/usr wheel; do cmp {deb/usr,$prefix}/bin/telecld; done

unzip -q "$packages"/*-windows-*.zip
export WINEPREFIX=$target/clients/windows/wine WINEDEBUG=-all WINEDLLOVERRIDES=opencl=n
render wine "$scratch"/*-windows-*/telecl.exe run -- "$target/stages/windows/demo/bin/raytrace.exe"

narrow=$target/clients/i386-root
# The demo, which has 64 bits, then shows that the same settings do give a platform.
# shellcheck disable=SC2016 # The inner shell expands these.
render "$native/client/bin/telecl" run -- sh -ec \
  'qemu-i386 -L "$0" "$0/usr/bin/clinfo" | grep -E "^Number of platforms +0$"; exec "$@"' "$narrow" "$native/demo/bin/raytrace"
echo "All is well."
