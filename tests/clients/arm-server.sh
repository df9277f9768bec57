#!/usr/bin/env bash
# Usage: arm-server.sh
#
# Runs the server of the arm64 package, with its sandbox, on a machine that QEMU emulates whole. That has pages of 16 KiB, 48 bits
# of address, and PoCL. The arm64 client's doctor tries it first. Then this machine is its client, and must get what its own driver gives.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=target/clients/arm-root work=$(mktemp -d) port=$((20000 + $$ % 10000))
trap 'kill "${machine:-}" || true; rm -rf "$work"' EXIT

mkdir -p "$work"/own/{proc,sys,dev,tmp}
ln -s usr/lib "$work/own/lib"
dpkg-deb --extract target/packages/telecl-server_*_arm64.deb "$work/package"
dpkg-deb --extract target/packages/telecl-client_*_arm64.deb "$work/package"
cp "$work"/package/usr/{bin/*,lib/telecl/libtelecl.so} "$root"/usr/lib/modules/*/kernel/{net/core/failover,drivers/net/{net_failover,virtio_net}}.ko.xz "$work/own"
cat >"$work/own/init" <<END
#!/usr/bin/busybox sh
export PATH=/usr/bin HOME=/tmp
/usr/bin/busybox --install -s /usr/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t tmpfs tmp /tmp
date -s @$(date +%s)
for module in failover net_failover virtio_net; do insmod /\$module.ko.xz; done
ifconfig lo up; ifconfig eth0 10.0.2.15
/telecld invite guest --address 127.0.0.1:$port --state-dir /tmp/state
/telecld serve --listen 0.0.0.0:$port --listen unix:/tmp/socket --state-dir /tmp/state &
until [ -S /tmp/socket ]; do sleep 1; done
/telecl doctor --servers unix:///tmp/socket
echo "The doctor has ended with \$?."
wait
END
chmod +x "$work/own/init"
pack() { (cd "$1" && find . \( -path ./boot -o -path ./usr/lib/modules -o -path ./usr/share/doc \) -prune -o -print | cpio --quiet -o -H newc); }
{ pack "$root" && pack "$work/own"; } >"$work/files"

qemu-system-aarch64 -machine virt -cpu neoverse-n1 -smp 2 -m 4G -display none -no-reboot -serial "file:$work/log" \
  -kernel "$root"/boot/vmlinuz-* -initrd "$work/files" -append 'quiet panic=-1' \
  -netdev "user,id=link,restrict=on,hostfwd=tcp:127.0.0.1:$port-:$port" -device virtio-net-pci,netdev=link,romfile= &
machine=$!
until grep -qs 'The doctor has ended' "$work/log"; do
  kill -0 $machine || { cat "$work/log" >&2 && exit 1; }
  sleep 1
done
cat "$work/log"
grep -q 'ok    kernel' "$work/log"

TELECL_SERVERS=$(grep -o 'telecl://[[:graph:]]*' "$work/log" | sed -n 1p)
export TELECL_SERVERS TELECL_CONFIG=/dev/null TELECL_CACHE_DIR=/dev/null
cc -O2 -pthread tests/scenarios/*.c -lOpenCL -o "$work/scenarios"
for scenario in random_use_of_{coarse,fine}_memory_agrees_with_the_driver a_kernel_walks_a_list_across_allocations; do
  "$work/scenarios" "$scenario" >"$work/direct"
  target/release/telecl run -- "$work/scenarios" "$scenario" | diff "$work/direct" - || { cat "$work/log" >&2 && exit 1; }
  echo "ok $scenario"
done

# Two processors round differently, so the picture is compared only with the one that needs no SVM.
render() { target/release/telecl run -- target/release/raytrace "$work/$1" --width 64 --samples 1 "${@:2}"; }
render shared.png
render plain.png --no-svm
cmp "$work"/{shared,plain}.png
[ "$(stat -c %s "$work/shared.png")" -gt 2000 ]
echo "All is well."
