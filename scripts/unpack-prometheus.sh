#!/usr/bin/env bash
# Puts prometheus and promtool in a folder, unless the machine has them. Installing Debian's package would also start
# Prometheus.
set -euo pipefail

mkdir -p "$1"
cd "$1"
# Before Debian 13, promtool has no package of its own.
download() { apt-get download -qq "$1" 2>/dev/null || apt-get download -qq prometheus; }
for program in promtool prometheus; do
  if found=$(command -v $program); then
    ln -sf "$found" $program
    continue
  fi
  if ! download $program; then
    if [ "$(id -u)" = 0 ]; then apt-get update -qq; else sudo apt-get update -qq; fi
    download $program
  fi
  dpkg-deb --fsys-tarfile prom*.deb | tar -x --strip-components=3 ./usr/bin/$program
  rm prom*.deb
  touch $program
done
