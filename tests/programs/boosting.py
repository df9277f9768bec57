"""LightGBM: gradient-boosted trees, whose histograms the device builds.

It fills buffers over its own memory through maps, and frees that memory as soon as it has released them.
"""

import lightgbm
import numpy
import workload


def set_up(scale: float) -> workload.Work:
    random, rows = numpy.random.default_rng(7), round(2_000_000 * scale)
    features = random.standard_normal((rows, 24), numpy.float32)
    target = 2 * features[:, 0] + features[:, 1] * features[:, 2] + numpy.sin(3 * features[:, 3])
    table = lightgbm.Dataset(features, target, params={"max_bin": 63, "verbose": -1}).construct()

    def predict(device: str, trees: int) -> list[float]:
        # The device adds in no fixed order. In double precision that changes no split.
        settings = {"device": device, "gpu_use_dp": True, "num_leaves": 15, "max_bin": 63, "verbose": -1}
        return [float(value) for value in lightgbm.train(settings, table, trees).predict(features[:16])]

    on_device, on_host = predict("gpu", 1), predict("cpu", 1)
    assert numpy.allclose(on_device, on_host, atol=1e-5), (on_device, on_host)
    return lambda: {"predictions": predict("gpu", max(3, round(100 * scale)))}


if __name__ == "__main__":
    workload.main(set_up)
