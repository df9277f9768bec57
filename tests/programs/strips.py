"""PyOpenCL: heat spreads over a grid. Each device has a strip of it, and they exchange edges at every step."""

import numpy
import pyopencl
import workload

SOURCE = """
kernel void spread(global float *next, global const float *now, int width) {
  int x = get_global_id(0), i = (get_global_id(1) + 1) * width + x;
  float left = now[x > 0 ? i - 1 : i], right = now[x < width - 1 ? i + 1 : i];
  next[i] = 0.2f * (now[i] + left + right + now[i - width] + now[i + width]);
}
"""


def set_up(scale: float) -> workload.Work:
    context = pyopencl.Context(pyopencl.get_platforms()[0].get_devices())
    queues = [pyopencl.CommandQueue(context, device) for device in context.devices]
    assert len(queues) > 1, "it needs several devices"
    spread = pyopencl.Kernel(pyopencl.Program(context, SOURCE).build(), "spread")
    width = round(2000 * scale**0.5)
    rows, row_bytes = width // len(queues), 4 * width
    # The grid is a ring. Each strip has a copy of its neighbours' nearest rows, above and below its own.
    grid = numpy.random.default_rng(7).random((len(queues) * rows, width), numpy.float32)
    strips = [
        grid.take(range(top - 1, top + rows + 1), axis=0, mode="wrap") for top in range(0, len(grid), rows)
    ]
    flags = pyopencl.mem_flags.COPY_HOST_PTR

    def run(steps: int) -> dict[str, list[float]]:
        now, later = ([pyopencl.Buffer(context, flags, hostbuf=strip) for strip in strips] for _ in range(2))
        ready: list[pyopencl.Event] = []
        for _ in range(steps):
            ready = [
                spread(queue, (width, rows), None, to, source, numpy.int32(width), wait_for=ready)
                for queue, to, source in zip(queues, later, now, strict=True)
            ]
            # One copy follows another, since two devices may not use a buffer while one of them writes to it.
            for index, queue in enumerate(queues):
                for neighbour, edge, halo in ((index - 1, rows, 0), (index + 1, 1, rows + 1)):
                    copied = pyopencl.enqueue_copy(
                        queue,
                        later[index],
                        later[neighbour % len(queues)],
                        byte_count=row_bytes,
                        src_offset=edge * row_bytes,
                        dst_offset=halo * row_bytes,
                        wait_for=ready,
                    )
                    ready = [copied]
                queue.flush()
            now, later = later, now
        results = [numpy.empty_like(strip) for strip in strips]
        for queue, result, buffer in zip(queues, results, now, strict=True):
            pyopencl.enqueue_copy(queue, result, buffer, wait_for=ready)
        heat = numpy.concatenate([result[1:-1] for result in results]).astype(float)
        # Heat is kept only if the edges have been exchanged.
        assert abs(heat.sum() / grid.sum(dtype=float) - 1) < 1e-5
        return {"rows": heat.sum(axis=1).tolist()}

    run(1)
    return lambda: run(100)


if __name__ == "__main__":
    workload.main(set_up)
