"""PyOpenCL: conjugate gradients for a damped Poisson problem on a square grid.

Every operation makes a temporary array. Scalars stay on the device, and the host reads one in ten steps.
"""

import numpy
import pyopencl
import pyopencl.array
import pyopencl.elementwise
import workload
from pyopencl.array import Array, dot

STENCIL = """
  long column = i % side;
  result[i] = 4.05f * field[i]
    - (column > 0 ? field[i - 1] : 0) - (column < side - 1 ? field[i + 1] : 0)
    - (i >= side ? field[i - side] : 0) - (i + side < n ? field[i + side] : 0)
"""


def set_up(scale: float) -> workload.Work:
    queue = pyopencl.CommandQueue(pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1]))
    stencil = pyopencl.elementwise.ElementwiseKernel(
        queue.context, "float *result, const float *field, long side", STENCIL, name="stencil"
    )
    side = round(2000 * scale**0.5)
    charges = pyopencl.array.to_device(queue, numpy.random.default_rng(7).random(side * side, numpy.float32))

    def apply(field: Array) -> Array:
        result: Array = pyopencl.array.empty_like(field)
        stencil(result, field, side)
        return result

    def solve(steps: int) -> dict[str, list[float]]:
        field, residual, direction = pyopencl.array.zeros_like(charges), charges, charges
        squared, history = dot(residual, residual), []
        for step in range(1, steps + 1):
            applied = apply(direction)
            length = squared / dot(direction, applied)
            field, residual = field + length * direction, residual - length * applied
            previous, squared = squared, dot(residual, residual)
            direction = residual + squared / previous * direction
            if step % 10 == 0:
                history.append(float(squared.get()))
        error = pyopencl.array.max(abs(apply(field) - charges))
        return {"residuals": history, "error": [float(error.get())]}

    solve(2)

    def work() -> dict[str, list[float]]:
        results = solve(max(60, round(100 * scale)))
        assert results["error"][0] < 0.01, results
        return results

    return work


if __name__ == "__main__":
    workload.main(set_up)
