"""pyFAI: integrates the rings of X-ray diffraction images, by a sparse matrix and by a histogram.

It chooses kernels and work-group sizes by the platform's name, so it needs `platform_name = "driver"`.
"""

import numpy
import workload
from numpy.typing import NDArray
from pyFAI.detectors import Detector
from pyFAI.integrator.azimuthal import AzimuthalIntegrator

PIXEL_METRES = 1e-4
METHODS = {"sparse": ("bbox", "csr"), "histogram": ("no", "histogram")}


def set_up(scale: float) -> workload.Work:
    side = round(2048 * scale**0.5)
    width = side * PIXEL_METRES
    detector = Detector(PIXEL_METRES, PIXEL_METRES, max_shape=(side, side))
    integrator = AzimuthalIntegrator(width, 0.4 * width, 0.5 * width, detector=detector, wavelength=1e-10)
    rings = 200 + 150 * numpy.cos(integrator.center_array(unit="2th_deg"))
    random = numpy.random.default_rng(7)
    images = [random.poisson(rings).astype(numpy.int32) for _ in range(max(2, round(20 * scale)))]

    def profile(image: NDArray[numpy.int32], method: str, engine: str) -> list[float]:
        result = integrator.integrate1d(image, 100, unit="2th_deg", method=(*METHODS[method], engine))
        # pyFAI takes another engine without a word if it cannot have this one.
        assert result.method.impl_lower == engine, result.method
        return [float(value) for value in result.intensity]

    for method in METHODS:
        on_device, on_host = profile(images[0], method, "opencl"), profile(images[0], method, "cython")
        assert numpy.allclose(on_device, on_host, rtol=1e-2), (method, on_device, on_host)

    return lambda: {
        method: [value for image in images for value in profile(image, method, "opencl")]
        for method in METHODS
    }


if __name__ == "__main__":
    workload.main(set_up)
