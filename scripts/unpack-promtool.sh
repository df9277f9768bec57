#!/usr/bin/env bash
# Puts promtool in a folder, unless the machine has it. Installing Debian's package would also start Prometheus.
set -euo pipefail

mkdir -p "$1"
cd "$1"
if found=$(command -v promtool); then
  ln -sf "$found" promtool
  exit
fi
download() { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; }
if ! download; then
  if [ "$(id -u)" = 0 ]; then apt-get update -qq; else sudo apt-get update -qq; fi
  download
fi
dpkg-deb --fsys-tarfile prom*.deb | tar -x --strip-components=3 ./usr/bin/promtool
rm prom*.deb
touch promtool
