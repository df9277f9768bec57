"""A SYCL program on device, shared and host allocations. It prints sums of what kernels computed."""

import dpctl
import dpctl.memory
import dpnp
import numpy


def main() -> None:
    queue = dpctl.SyclQueue("opencl:cpu")
    count = 1 << 20
    for kind in ("device", "shared", "host"):
        values = dpnp.arange(count, dtype="i8", usm_type=kind, sycl_queue=queue)
        print(kind, int(dpnp.sum(values * values % 1009 + 3)))

    # The host and kernels take turns at one allocation, with no copy between them.
    memory = dpctl.memory.MemoryUSMShared(8 * count, queue=queue)
    on_host = numpy.frombuffer(memory, dtype="i8")
    on_device = dpnp.ndarray((count,), dtype="i8", buffer=memory)
    on_host[:] = numpy.arange(count)
    for turn in range(3):
        on_device *= 3
        queue.wait()
        on_host[turn::7] += 1
        print("turn", turn, int(on_host.sum()))


main()
