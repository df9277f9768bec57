#!/usr/bin/env bash
# Usage: unpack-driver.sh FOLDER PACKAGE LIBRARY
#
# Unpacks a Debian package of an OpenCL driver into FOLDER, and names its LIBRARY in FOLDER/etc/OpenCL/vendors.
# Installing the package would show the driver to every program, so only what it depends on is installed.
set -euo pipefail

folder=$(realpath -m "$1") package=$2 library=$3
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")

rm -rf "$folder" "$folder.part"
mkdir -p "$folder.part"
cd "$folder.part"
echo "Unpacking $package."
"${as_root[@]}" apt-get update -qq
apt-get download -qq -o APT::Sandbox::User=root "$package"
dpkg-deb --field ./*.deb Depends >depends
"${as_root[@]}" apt-get satisfy -qq --no-install-recommends --no-remove "$(cat depends)" >/dev/null
dpkg-deb --extract ./*.deb .
rm -rf ./*.deb depends etc/OpenCL

found=$(find usr -name "$library" -print -quit)
[ -n "$found" ] || { echo "$0: $package has no $library" >&2 && exit 1; }
mkdir -p etc/OpenCL/vendors
echo "$folder/$found" >"etc/OpenCL/vendors/$package.icd"
mv "$folder.part" "$folder"
