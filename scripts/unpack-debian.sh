#!/usr/bin/env bash
# Usage: unpack-debian.sh FOLDER RELEASE PACKAGE...
#
# Unpacks packages of another Debian release into FOLDER, with all that they depend on, from the mirror that this
# machine uses. Nothing is installed, and no package's script is run. with-debian.sh runs programs there.
# ARCHITECTURE names another processor's packages.
set -euo pipefail

folder=$(realpath -m "$1") release=$2
# shellcheck disable=SC2016 # apt expands this itself.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
[ -n "$mirror" ] || { echo "$0: apt knows no Debian mirror: use Debian, and run apt-get update" >&2 && exit 1; }

work=$folder.part
rm -rf "$folder" "$work"
mkdir -p "$work"/{root,state/lists/partial,cache/archives/partial}
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" >"$work/sources.list"
apt=(apt-get -qq -o "Dir::State=$work/state" -o Dir::State::status=/dev/null -o "Dir::Cache=$work/cache"
  -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o APT::Sandbox::User=root)
[ -z "${ARCHITECTURE:-}" ] || apt+=(-o "APT::Architecture=$ARCHITECTURE" -o "APT::Architectures=$ARCHITECTURE")

echo "Unpacking from Debian $release: ${*:3}."
"${apt[@]}" update
# The packages are downloaded one at a time, because apt refuses to take two drivers together if one process cannot
# load both.
for package in "${@:3}"; do
  "${apt[@]}" install --download-only --no-install-recommends "$package"
done
for package in "$work"/cache/archives/*.deb; do
  dpkg-deb --extract "$package" "$work/root"
done
# The compiler's package would have made this link in its installation script.
ln -s gcc "$work/root/usr/bin/cc"
mv "$work/root" "$folder"
rm -rf "$work"
