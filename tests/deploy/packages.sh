#!/usr/bin/env bash
# Installs the packages, the tarball and `make install` as the manual says, each in a clean Debian root, and tries
# them. The server's root runs systemd. The clients' roots have no OpenCL driver.
set -euo pipefail
# shellcheck source=tests/deploy/common.sh
. "$(dirname "$0")/common.sh"
roots=$work/roots architecture=$(dpkg --print-architecture) machine=$(uname -m)
on() { chroot "$roots/$1" env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive sh -ec "$2"; }

if [ "${1:-}" != inside ]; then
  make_debian_root bookworm
  rm -rf "$roots" && mkdir "$roots"
  for root in server client tarball; do
    cp -a "$work/debian-bookworm" "$roots/$root" && cp -r target/packages "$roots/$root/packages"
    on $root 'apt-get update -qq; cd /packages; sha256sum --quiet --check SHA256SUMS'
  done
  step "Installing"
  install="apt-get install -qq --no-install-recommends"
  on server "$install systemd-sysv pocl-opencl-icd; $install /packages/telecl-server_*_$architecture.deb" >"$roots/log" 2>&1
  on client "$install clinfo /packages/telecl-client_*_$architecture.deb" >>"$roots/log" 2>&1
  on tarball "$install clinfo; tar -xf /packages/*-$machine.tar.gz -C /usr/local --strip-components 1" >>"$roots/log" 2>&1
  cc -pthread tests/scenarios/*.c -lOpenCL -o "$roots/client/opt/scenarios"
  cp -a "$roots/server" "$roots/by-hand"
  on by-hand "dpkg --purge telecl-server; userdel telecl; rm -r /var/lib/telecl" >>"$roots/log" 2>&1
  cp -a "$roots/by-hand" "$roots/rpm"
  on rpm "$install rpm" >>"$roots/log" 2>&1
  on by-hand "tar -xf /packages/*-$machine.tar.gz -C /usr/local --strip-components 1"
  cp -a "$roots/tarball" "$roots/source" && rm -r "$roots"/source/usr/local/*
  make --no-print-directory install DESTDIR="$roots/source" >>"$roots/log" 2>&1

  step "Each way of installing brings the notices of the software that is linked in"
  for folder in server/usr client/usr tarball/usr/local source/usr/local; do
    [ $folder = client/usr ] || has_notices "$roots/$folder" server
    [ $folder = server/usr ] || has_notices "$roots/$folder" client
  done
  isolate tests/deploy/packages.sh
fi
furnish

step "The service starts by itself, as its own user, with its sandbox on"
rm -rf "$work"/{run,tmp}
podman rm --all --force --time 0 >/dev/null
# With these rights, systemd can apply all of the unit's confinement.
boot() { podman run --detach --name "$1" --network host --systemd always --cap-add SYS_ADMIN --rootfs "$roots/$1" /sbin/init >/dev/null; }
boot server
eventually podman exec server test -S /run/telecl/telecld.sock
says telecl podman exec server stat -c %U /var/lib/telecl/authority.pem
says "ok    sandbox" podman exec server telecld doctor
if podman exec server journalctl --unit telecld | grep WARN; then fail "the service warns"; fi
podman exec server systemd-analyze security telecld | tail -1

step "systemctl reload applies the file, and fails on a mistake"
podman exec server sh -ec 'echo "labels.zone = \"west\"" >>/etc/telecl/telecld.toml; systemctl reload telecld'
says "settings reloaded" podman exec server journalctl --unit telecld
podman exec server sh -ec 'echo "quota.weight = 0" >>/etc/telecl/telecld.toml; if systemctl reload telecld; then exit 1; fi
  sed -i /quota.weight/d /etc/telecl/telecld.toml; systemctl is-active telecld'

step "A restart keeps the socket's folder for a container that has mounted it"
podman exec server sh -ec 'mkdir /mnt/telecl; mount --bind /run/telecl /mnt/telecl; systemctl restart telecld'
eventually podman exec server test -S /mnt/telecl/telecld.sock
podman exec server sh -ec 'systemctl stop telecld; systemctl start telecld'
eventually podman exec server test -S /mnt/telecl/telecld.sock

step "On a headless NVIDIA host, it asks for every device file"
podman exec --interactive server sh -e <<'END'
printf '#!/bin/sh\necho "$*" >>/run/asked\n' >/usr/bin/nvidia-modprobe && chmod +x /usr/bin/nvidia-modprobe
mount -t tmpfs none /proc/driver && mkdir /proc/driver/nvidia && cd /proc/driver/nvidia
for minor in 0 3; do
  mkdir -p gpus/0000:0$minor:00.0
  printf 'Model: \t\t A GPU\nDevice Minor: \t %s\n' $minor >gpus/0000:0$minor:00.0/information
done
mkdir -p capabilities/gpu0/mig/gi1 && touch capabilities/gpu0/mig/gi1/access
systemctl restart telecld
cd / && umount /proc/driver && rm /usr/bin/nvidia-modprobe
END
says "-c 255,-c 0,-c 3,-f /proc/driver/nvidia/capabilities/gpu0/mig/gi1/access,-u -c 0" podman exec server paste -sd, /run/asked
eventually podman exec server test -S /run/telecl/telecld.sock

for root in client tarball source; do
  step "The $root root runs programs, as a user"
  mount -t proc proc "$roots/$root/proc" && mount --rbind /dev "$roots/$root/dev"
  install target/stage/demo/bin/raytrace "$roots/$root/opt"
  on $root 'useradd --create-home ann'
  as_ann() { on $root "su --login ann -c '$1'"; }
  podman exec server telecld invite $root --address 127.0.0.1:7463 | as_ann 'telecl login'
  [ $root != tarball ] || as_ann 'telecl install'
  [ $root != source ] || on $root 'telecl install'
  as_ann 'telecl doctor && /opt/raytrace picture.png --width 160'
  says "(TeleCL)" as_ann 'clinfo --list'
  on $root 'test -s /usr/share/man/man1/telecl-run.1.gz -a -s /usr/share/bash-completion/completions/telecl ||
    test -s /usr/local/share/man/man1/telecl-run.1.gz -a -s /usr/local/share/bash-completion/completions/telecl'
  cmp "$roots"/{client,$root}/home/ann/picture.png
done

step "An upgrade keeps the invites good, and parks a session that cannot move"
# The program makes a buffer for each number, and checks them all at an empty line.
exec {program}> >(on client 'su --login ann -c "/opt/scenarios allocate_on_request" && echo intact' >"$roots/held")
printf '1\n2\n' >&"$program"
has_both_buffers() { [ "$(grep -cx 0 "$roots/held")" = 2 ]; }
eventually has_both_buffers
podman exec server sh -c "dpkg --install /packages/telecl-server_*_$architecture.deb" >/dev/null
eventually on client 'su --login ann -c "telecl devices"'
says " parked " podman exec server telecld sessions
echo >&"$program"
eventually grep -qx intact "$roots/held"

step "Removal stops the service"
podman exec server dpkg --purge telecl-server >/dev/null
says "cannot connect" on client 'su --login ann -c "telecl devices"'
podman exec server test -s /var/lib/telecl/authority.pem
on client 'dpkg --purge telecl-client >/dev/null; test ! -e /etc/OpenCL/vendors/telecl.icd'
make --no-print-directory uninstall DESTDIR="$roots/source" >/dev/null
[ -z "$(find "$roots/source/usr/local" -type f)" ] || fail "make uninstall has left files"

step "The tarball's service, set up by the manual's own lines"
boot by-hand
eventually podman exec by-hand systemctl is-active basic.target
# shellcheck disable=SC2016
sed -n '/^cd .usr.local.share/,/^```/{/^```/d;s/sudo //;p}' docs/install.md | podman exec --interactive by-hand sh -e
eventually podman exec by-hand test -S /run/telecl/telecld.sock
podman exec by-hand useradd --groups telecl bob
podman exec by-hand su bob -c 'telecl doctor --servers unix:///run/telecl/telecld.sock'
podman stop --time 0 by-hand >/dev/null

step "The RPMs start the service, render the picture, keep edited settings in an upgrade, and leave only the state"
boot rpm
eventually podman exec rpm systemctl is-active basic.target
install target/stage/demo/bin/raytrace "$roots/rpm/opt"
# The libraries that they require are Debian's here, of which rpm knows nothing.
with_rpm() { podman exec rpm sh -c "rpm --nodeps $*"; }
with_rpm --install "/packages/*.$machine.rpm"
eventually podman exec rpm test -S /run/telecl/telecld.sock
has_notices "$roots/rpm/usr" server && has_notices "$roots/rpm/usr" client
podman exec rpm sh -ec 'useradd --create-home ann; telecld invite ann --address 127.0.0.1:7463 | su --login ann -c "telecl login"'
podman exec rpm su --login ann -c 'telecl doctor && /opt/raytrace picture.png --width 160'
cmp "$roots"/{client,rpm}/home/ann/picture.png
says "session started" podman exec rpm journalctl --unit telecld
echo 'labels.zone = "west"' >>"$roots/rpm/etc/telecl/telecld.toml"
with_rpm --reinstall "/packages/*.$machine.rpm"
eventually podman exec rpm su --login ann -c 'telecl devices --json | grep west'
podman exec rpm systemctl is-enabled telecld
with_rpm --erase telecl-server telecl-client
podman exec rpm sh -ec 'test -s /var/lib/telecl/authority.pem; test ! -e /etc/OpenCL/vendors/telecl.icd; test ! -e /usr/lib/telecl
  if systemctl is-active telecld; then exit 1; fi'
echo "All is well."
