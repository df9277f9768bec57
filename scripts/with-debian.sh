#!/usr/bin/env bash
# Usage: with-debian.sh FOLDER COMMAND...
#
# Runs a command with the /usr that unpack-debian.sh has left in FOLDER, in a mount namespace of its own.
set -euo pipefail

as_root=()
[ "$(id -u)" = 0 ] || as_root=(--map-root-user)
# CARGO is unset so that the suite does not try to build, which it could not do with that /usr.
# shellcheck disable=SC2016 # The inner shell expands these.
exec env -u CARGO unshare "${as_root[@]}" --mount sh -ec 'mount --bind "$0/usr" /usr; exec "$@"' "$@"
