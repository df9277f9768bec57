"""An ordinary PyOpenCL program, whose kernels are generated and include PyOpenCL's own headers."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.clrandom


def main() -> None:
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    generator = pyopencl.clrandom.PhiloxGenerator(context, seed=1)
    noise = generator.uniform(queue, (100_000,), np.dtype(np.int32), a=0, b=100)
    total = cla.to_device(queue, np.arange(100_000, dtype=np.int32)) + noise
    print(noise.get()[:4])
    print(total[500:504].get())
    print(cla.max(total).get())


if __name__ == "__main__":
    main()
