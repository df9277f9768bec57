#!/usr/bin/env bash
# Usage: notices.sh PACKAGE FOLDER
#
# Writes FOLDER/THIRD-PARTY-NOTICES, with the licence files of every crate that is linked into a package of this
# workspace. That includes the C libraries inside those crates, such as AWS-LC and mimalloc.
set -euo pipefail
shopt -s inherit_errexit
package=$1 folder=$(realpath -m "$2") cargo=${CARGO:-cargo} target=${CARGO_BUILD_TARGET:-$(rustc --print host-tuple)}
cd "$(dirname "$0")/.."
export LC_ALL=C

# The whole workspace is built together, and one package's features can link more crates into another. So this takes
# the package's paragraph from the tree of the whole workspace. It leaves out our own crates, which show a path.
crates=$("$cargo" tree --locked --workspace --target "$target" --edges normal,no-proc-macro --no-dedupe --prefix none --format '{p}|{l}|{r}' |
  awk -v RS= -v package="$package" '$1 == package' | grep -v ' (/' | sort -u)
manifests=$("$cargo" metadata --locked --format-version 1 --filter-platform "$target" |
  grep -o '"manifest_path":"[^"]*"' | cut -d'"' -f4)

# Many crates have the very same text, so each text is given once, and later crates refer to it.
declare -A first_with
describe() {
  local name=$1 version=$2 licence=$3 repository=$4 manifest file files digest
  manifest=$(grep -F "/$name-$version/Cargo.toml" <<<"$manifests") ||
    { echo "$0: cannot find the source of $name $version" >&2 && exit 1; }
  printf '\n======== %s %s\nLicence: %s\nSource: %s\n' "$name" "$version" "$licence" "${repository:-not stated}"
  mapfile -t files < <(find "${manifest%/*}" -type f -not -name '*.rs' \
    -iregex '.*/\(\(un\)?licen[cs]e\|copying\|copyright\|notice\)[^/]*' -printf '%P\n' | sort)
  if [ ${#files[@]} = 0 ]; then
    echo "This crate is published without a licence file. The standard text of its licence applies."
    sed -n '/^authors = \[/,/]$/{p;/]$/q}' "$manifest"
  fi
  for file in "${files[@]}"; do
    digest=$(sha256sum <"${manifest%/*}/$file")
    if [ -n "${first_with[$digest]:-}" ]; then
      printf '\n-------- %s is the same as %s\n' "$file" "${first_with[$digest]}"
    else
      first_with[$digest]="$file of $name $version"
      printf '\n-------- %s\n' "$file" && cat "${manifest%/*}/$file"
    fi
  done
}

mkdir -p "$folder"
{
  echo "This program contains the following software, and Rust's standard library (MIT OR Apache-2.0)."
  while IFS='|' read -r crate licence repository; do
    describe "${crate% v*}" "${crate#* v}" "$licence" "$repository"
  done <<<"$crates"
} >"$folder/THIRD-PARTY-NOTICES"

# Rust's own toolchains come with the notices of the standard library. A distribution's toolchain may not.
standard_library=$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html
[ ! -e "$standard_library" ] || install -m 0644 "$standard_library" "$folder/RUST-STANDARD-LIBRARY-NOTICES.html"
