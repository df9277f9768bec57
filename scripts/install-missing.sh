#!/usr/bin/env bash
# Installs, from Debian's or Ubuntu's packages, whatever is missing of the named needs.
set -euo pipefail

packages=()
need() {
  echo "Installing $1."
  packages+=("${@:2}")
}
need_program() { PATH=$PATH:/usr/sbin command -v "$1" >/dev/null || need "$1" "$1"; }

has_driver() {
  local vendors=${OCL_ICD_VENDORS:-/etc/OpenCL/vendors} file
  [ -f "$vendors" ] && return
  for file in "$vendors"/*.icd; do
    [ -f "$file" ] && ! grep -q libtelecl "$file" && return
  done
  return 1
}

for wanted in "$@"; do
  case $wanted in
    driver)
      has_driver || need "PoCL's CPU driver, since this machine has no OpenCL driver" pocl-opencl-icd
      grep -q 'libOpenCL\.so\.1' <<<"$(PATH=$PATH:/sbin ldconfig -p)" || need "the OpenCL loader" ocl-icd-libopencl1
      ;;
    headers)
      cc -DCL_TARGET_OPENCL_VERSION=300 -include CL/cl.h -x c - -lOpenCL -o /dev/null <<<'int main(void) { return 0; }' 2>/dev/null ||
        need "the OpenCL headers, for the tests' C programs" ocl-icd-opencl-dev
      ;;
    programs)
      need_program clinfo && need_program ffmpeg
      # PoCL's package brings one with its version in its name.
      compgen -c clang | grep -Ex 'clang(-[0-9]+)?' >/dev/null || need "clang, to compare with its preprocessor" clang
      command -v ip >/dev/null || need "ip, for the tests across namespaces" iproute2
      PATH=$PATH:/usr/sbin command -v dnsmasq >/dev/null || need "dnsmasq, for the tests of discovery" dnsmasq-base
      ;;
    real-programs)
      need_program clinfo && need_program hashcat && need_program gegl
      command -v darktable-cli >/dev/null || need darktable darktable
      command -v clblast_test_xtrsv >/dev/null || need "CLBlast's tests" clblast-tests
      ;;
    packaging)
      need_program zip && need_program unzip && need_program rpm
      command -v dpkg-deb >/dev/null || need "Debian's packaging tools" dpkg
      ;;
    mingw)
      need_program nasm
      command -v x86_64-w64-mingw32-gcc >/dev/null || need "a C compiler for Windows" gcc-mingw-w64-x86-64-win32
      ;;
    wine) command -v wine >/dev/null || need Wine wine wine64 ;;
    arm-machine)
      need_program cpio
      command -v qemu-system-aarch64 >/dev/null || need "QEMU's whole machines" qemu-system-arm
      ;;
    qemu)
      command -v qemu-aarch64 >/dev/null || need QEMU qemu-user
      [ -e /usr/aarch64-linux-gnu/lib/libc.so.6 ] || need "a later glibc for aarch64" libc6-arm64-cross
      ;;
    containers)
      need_program debootstrap && need_program iptables
      command -v podman >/dev/null || need podman podman runc netavark aardvark-dns catatonit
      command -v ip >/dev/null || need ip iproute2
      ;;
    cluster)
      need_program containerd && need_program openssl
      [ -e /usr/lib/cni/bridge ] || need "the CNI plug-ins" containernetworking-plugins
      ;;
    linters) need_program cppcheck && need_program shellcheck && need_program g++ ;;
    python) python3 -c 'import ensurepip, venv' 2>/dev/null || need "Python, for the tests" python3-venv ;;
    *) echo "$0: no such need: $wanted" >&2 && exit 2 ;;
  esac
done

[ ${#packages[@]} -gt 0 ] || exit 0
if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get. Install its own packages for: ${packages[*]}" >&2
  exit 1
fi
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
