"""Array code as people write it: many small operations, each with a temporary, and a sum now and then."""

import numpy
import pyopencl
import pyopencl.array


def main() -> None:
    queue = pyopencl.CommandQueue(pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1]))
    target = pyopencl.array.to_device(queue, numpy.linspace(1, 2, 1 << 16, dtype=numpy.float32))
    root = target.copy()
    for step in range(3000):
        root = 0.5 * (root + target / root)
        if step % 50 == 0:
            error = pyopencl.array.sum(abs(root * root - target)).get()
    assert error < 0.1, error


main()
