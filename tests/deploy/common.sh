# shellcheck shell=bash
# What the tests of deployments share. They need root, and keep all that they make under target/deploy.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
work=$PWD/target/deploy
version=$(target/stage/client/bin/telecl --version | cut -d' ' -f2)
# shellcheck disable=SC2034
server_image=telecl-server:$version-cpu demo_image=telecl-demo:$version
for tool in helm compose cluster; do PATH=$PWD/target/tools/$tool/bin:$PATH; done
PATH=$PATH:/usr/sbin

step() { echo "== $*"; }
fail() { echo "FAILED: $*" >&2 && exit 1; }
[ "$(id -u)" = 0 ] || fail "this test makes containers, and so needs root"

# Runs a command until it succeeds, for up to five minutes.
eventually() {
  local deadline=$((SECONDS + 300))
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || fail "it never came about: $*"
    sleep 0.5
  done
}

# Fails unless the output of a command has this text.
says() {
  local output
  output=$("${@:2}" 2>&1) || true
  grep -qF -- "$1" <<<"$output" || fail "expected \`$1\` from ${*:2}: $output"
}

# Usage: has_notices PREFIX server|client|demo
# Fails unless that part's notices are installed under PREFIX, with the licences of the C libraries that it contains.
has_notices() {
  local file=$1/share/doc/telecl-$2/THIRD-PARTY-NOTICES
  says "======== prost " cat "$file"
  says "AWS Libcrypto (AWS-LC)" cat "$file"
  [ "$2" != server ] || says "Microsoft Corporation, Daan Leijen" cat "$file"
}

podman() {
  command podman --root "$work/images" --runroot "$work/run" --tmpdir "$work/tmp" --network-config-dir "$work/networks" \
    --cgroup-manager cgroupfs --events-backend file "$@"
}

# Makes a minimal root of this Debian release, so that no image registry is needed.
make_debian_root() {
  local root=$work/debian-$1
  [ ! -e "$root" ] || return 0
  mkdir -p "$work"
  rm -rf "$root.part"
  # Debian 12's debootstrap knows later releases only by the script of the unstable one.
  debootstrap --variant=minbase "$1" "$root.part" "" sid >"$work/debootstrap.log"
  rm -f "$root".part/var/cache/apt/archives/*.deb
  mv "$root.part" "$root"
}

# Runs the calling script again, with the argument `inside`, in namespaces of its own. All that it starts ends
# with it, and it has a cgroup of its own in each hierarchy.
isolate() {
  local mount group groups=() status=0
  while read -r mount; do
    group=$mount/telecl-test-$$
    mkdir "$group" && groups+=("$group")
    if [ -e "$group/cpuset.cpus" ] && [ ! -e "$group/cgroup.controllers" ]; then
      cat "$mount/cpuset.cpus" >"$group/cpuset.cpus" && cat "$mount/cpuset.mems" >"$group/cpuset.mems"
    fi
  done < <(findmnt -rn -t cgroup,cgroup2 -o TARGET)
  CGROUPS=$(findmnt -rn -t cgroup,cgroup2 -o FSTYPE,FS-OPTIONS,TARGET)
  export CGROUPS
  (
    for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
    exec unshare --net --mount --uts --ipc --pid --cgroup --fork --kill-child --mount-proc "$1" inside
  ) || status=$?
  eventually find "${groups[@]}" -depth -type d -delete
  exit $status
}

# Gives a new network and mount namespace its own /sys, with the cgroups as `isolate` left them, and scratch folders.
furnish() {
  local kind options target folder
  umount --recursive --lazy /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs none /sys/fs/cgroup
  while read -r kind options target; do
    mkdir -p "$target" && mount -t "$kind" -o "$options" none "$target"
  done <<<"$CGROUPS"
  for folder in /run /var/lib /var/log /dev/shm; do mount -t tmpfs none $folder; done
  mount --make-rshared /
  ip link set lo up
}
