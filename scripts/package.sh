#!/usr/bin/env bash
# Usage: [PYTHON=PROGRAM] package.sh FOLDER STAGE...
#
# Packs what stage.sh has laid out, and writes the checksums. A stage for Linux gives two Debian packages, two RPMs, a
# tarball and a wheel. One for Windows gives a zip.
set -euo pipefail
out=$(realpath -m "$1")
mapfile -t stages < <(realpath "${@:2}")
cd "$(dirname "$0")/.."
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
umask 022
rm -rf "$out"
mkdir -p "$out"

add_manual() {
  mkdir -p "$1/deploy"
  cp -r README.md docs "$1" && cp -r deploy/{container,helm,kubernetes,prometheus,systemd} "$1/deploy"
}

# Usage: lay_out server|client ROOT UNITS
# Puts a part's files where a system's package has them. UNITS is that system's folder for systemd.
lay_out() {
  mkdir "$2"
  cp -r "$stage/$1" "$2/usr"
  add_manual "$2/usr/share/doc/telecl-$1"
  if [ "$1" = server ]; then
    install -D -m 0644 -t "$2$3" deploy/systemd/telecld.service
    install -D -m 0644 -t "$2/etc/telecl" deploy/systemd/telecld.toml
  else
    install -D -m 0644 /dev/stdin "$2/etc/OpenCL/vendors/telecl.icd" <<</usr/lib/telecl/libtelecl.so
  fi
}

pack_debian() {
  local part=$1 architecture=$2 root=$work/debian-$1
  lay_out "$part" "$root" /lib/systemd/system
  install -D -t "$root/DEBIAN" deploy/debian/"$part"/*
  sed -i -e "s/@LIBRARIES@/libc6 (>= $glibc), libgcc-s1 | libgcc1/" -e "1a Version: $version\nArchitecture: $architecture" \
    -e "1a Installed-Size: $(du -sk "$root" | cut -f1)" "$root/DEBIAN/control"
  chmod 0644 "$root"/DEBIAN/con*
  dpkg-deb --root-owner-group --build "$root" "$out" >/dev/null
}

# The programs are stripped already, and RHEL 7 can unpack xz but not zstd.
pack_rpm() {
  local part=$1 machine=$2 root=$work/rpm-$1
  lay_out "$part" "$root" /usr/lib/systemd/system
  mv "$root"/usr/share/zsh/{vendor-completions,site-functions}
  rpmbuild --quiet -bb --target "$machine-linux" -D "release_version $version" -D "glibc $glibc" -D "tree $root" \
    -D "_topdir $work/rpmbuild" -D "_rpmdir $out" -D "_build_name_fmt telecl-$part-$version-1.$machine.rpm" -D "_buildhost localhost" \
    -D '__os_install_post %{nil}' -D 'debug_package %{nil}' -D '_build_id_links none' -D '_binary_payload w6.xzdio' "deploy/rpm/$part.spec"
}

pack_linux() {
  local machine name part
  case $(readelf --file-header "$stage/client/bin/telecl") in
    *AArch64*) machine=aarch64 ;;
    *) machine=x86_64 ;;
  esac
  # The newest glibc that any of the programs needs. They are run with none before 2.17, for which pip has a tag.
  glibc=$(find "$stage"/{server,client} -type f \( -path '*/bin/*' -o -name '*.so*' \) -exec readelf --version-info {} + |
    grep -oP 'Name: GLIBC_\K2\.\d+' | cat - <(echo 2.17) | sort --version-sort | tail -1)
  for part in server client; do
    pack_debian $part "$([ $machine = aarch64 ] && echo arm64 || echo amd64)"
    pack_rpm $part $machine
  done

  name=telecl-$version-linux-$machine
  mkdir "$work/$name"
  cp -r "$stage"/{server,client}/* "$work/$name"
  add_manual "$work/$name/share/doc/telecl"
  tar --owner=0 --group=0 --sort=name -C "$work" -czf "$out/$name.tar.gz" "$name"
  WHEEL_STAGE=$stage WHEEL_PLATFORM=manylinux_${glibc/./_}_$machine "${PYTHON:-python3}" -m hatchling build -t wheel -d "$out" >/dev/null
}

pack_windows() {
  local name=telecl-$version-windows-x86_64
  cp -r "$stage/client" "$work/$name"
  cp -r README.md docs "$work/$name"
  (cd "$work" && zip --quiet --recurse-paths "$out/$name.zip" "$name")
}

for stage in "${stages[@]}"; do
  work=$(mktemp -d -p "$scratch")
  if [ -e "$stage/client/telecl.dll" ]; then pack_windows; else pack_linux; fi
done
cd "$out"
sums=$(sha256sum -- *)
tee SHA256SUMS <<<"$sums"
