#!/usr/bin/env bash
# Usage: with.sh DRIVER COMMAND...
#
# Runs a command, such as the suite or clinfo, on one of the drivers that drivers.mk unpacks.
set -euo pipefail

repository=$(realpath "$(dirname "$0")/../..")
drivers=$repository/target/drivers
# The scenarios look this name up in tests/scenarios/left_out.c.
export TEST_DRIVER=$1
shift

# NVIDIA's loader needs the slash at the end.
use() {
  export OCL_ICD_VENDORS=$drivers/$1/etc/OpenCL/vendors/
  [ -d "$OCL_ICD_VENDORS" ] || { echo "$0: $1 is not unpacked: run make $drivers/$1" >&2 && exit 2; }
}

case $TEST_DRIVER in
  pocl | intel | pocl-and-intel | oclgrind) use "$TEST_DRIVER" ;;
  rusticl)
    use rusticl
    export RUSTICL_ENABLE=llvmpipe
    ;;
  intel-gpu)
    # Two simulated devices, whose commands are written to a file in place of being run. So reads and writes move
    # bytes only if the driver does them on the CPU, which by default it does only for blocking ones.
    use intel-gpu
    export NEOReadDebugKeys=1 SetCommandStreamReceiver=1 UseAubStream=0 AUBDumpCaptureFileName=/dev/null \
      ProductFamilyOverride="${INTEL_GPU:-tgllp}" CreateMultipleRootDevices=2 \
      DoCpuCopyOnReadBuffer=1 DoCpuCopyOnWriteBuffer=1
    ;;
  nvidia-loader) export LD_LIBRARY_PATH=$drivers/nvidia-loader/nvidia/cuda_opencl/lib ;;
  rocm | rusticl-25)
    use "$TEST_DRIVER"
    export RUSTICL_ENABLE=llvmpipe
    set -- "$repository/scripts/with-debian.sh" "$drivers/debian-13" "$@"
    ;;
  *) echo "$0: no such driver: $TEST_DRIVER" >&2 && exit 2 ;;
esac
exec "$@"
