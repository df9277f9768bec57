#!/usr/bin/env bash
# Makes the two Debian packages, the tarball and their checksums, from the files that stage.sh has laid out. The
# arguments are the stage's folder and the folder to write to.
set -euo pipefail
stage=$(realpath "$1") out=$(realpath -m "$2")
cd "$(dirname "$0")/.."
version=$("$stage/client/bin/telecl" --version | cut -d' ' -f2)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
rm -rf "$out"
mkdir -p "$out" "$work/debian"
touch "$work/debian/control"

add_manual() {
  mkdir -p "$1/deploy"
  cp -r README.md docs "$1" && cp -r deploy/{container,helm,kubernetes,prometheus,systemd} "$1/deploy"
}

install -D -m 0644 deploy/systemd/telecld.service "$work/server/lib/systemd/system/telecld.service"
install -D -m 0644 deploy/systemd/telecld.toml "$work/server/etc/telecl/telecld.toml"
install -D -m 0644 /dev/stdin "$work/client/etc/OpenCL/vendors/telecl.icd" <<</usr/lib/telecl/libtelecl.so
for part in server client; do
  root=$work/$part
  cp -r "$stage/$part" "$root/usr"
  add_manual "$root/usr/share/doc/telecl-$part"
  install -D -t "$root/DEBIAN" deploy/debian/$part/*
  libraries=$(cd "$work" && find "$root/usr" \( -path '*/bin/*' -o -name '*.so' \) -exec dpkg-shlibdeps -O {} + 2>/dev/null | cut -d= -f2-)
  sed -i -e "s/@LIBRARIES@/$libraries/" -e "1a Version: $version\nArchitecture: $(dpkg --print-architecture)" \
    -e "1a Installed-Size: $(du -sk "$root" | cut -f1)" "$root/DEBIAN/control"
  chmod 0644 "$root"/DEBIAN/con*
  dpkg-deb --root-owner-group --build "$root" "$out" >/dev/null
done

name=telecl-$version-linux-$(uname -m)
mkdir "$work/$name"
cp -r "$stage"/{server,client}/* "$work/$name"
add_manual "$work/$name/share/doc/telecl"
tar --owner=0 --group=0 --sort=name -C "$work" -czf "$out/$name.tar.gz" "$name"
cd "$out"
sha256sum -- *.deb *.tar.gz | tee SHA256SUMS
