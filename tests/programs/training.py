"""tinygrad: a convolutional network learns which quarter of a noisy picture is brightest.

It generates its kernels, and calls the loader through ctypes. The host makes each batch and reads each loss.
"""

import numpy
import workload
from tinygrad import Context, Tensor, TinyJit, nn

SIDE = 32


class Network:
    def __init__(self) -> None:
        self.first = nn.Conv2d(1, 16, 3, padding=1)
        self.second = nn.Conv2d(16, 32, 3, padding=1)
        self.last = nn.Linear(32 * (SIDE // 4) ** 2, 4)

    def __call__(self, pictures: Tensor) -> Tensor:
        features = self.second(self.first(pictures).relu().max_pool2d()).relu().max_pool2d()
        return self.last(features.flatten(1))


def make_batch(random: numpy.random.Generator, size: int) -> tuple[Tensor, Tensor]:
    labels = random.integers(4, size=size, dtype=numpy.int32)
    quarters = random.random((size, 2, SIDE // 2, 2, SIDE // 2), dtype=numpy.float32) - 0.5
    quarters[numpy.arange(size), labels // 2, :, labels % 2, :] += 0.5
    return Tensor(quarters.reshape(size, 1, SIDE, SIDE)).realize(), Tensor(labels).realize()


def set_up(scale: float) -> workload.Work:
    initial, network = numpy.random.default_rng(7), Network()
    weights = nn.state.get_parameters(network)
    for tensor in weights:
        tensor.replace(Tensor(initial.normal(0, 0.05, tensor.shape).astype(numpy.float32)).realize())
    random = numpy.random.default_rng([8, workload.arguments().seed])
    optimizer = nn.optim.SGD(weights, lr=0.1)

    def learn(pictures: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = network(pictures).sparse_categorical_crossentropy(labels)
        loss.backward()
        return loss.realize(*optimizer.schedule_step())

    replayed = TinyJit(learn)

    def train(steps: int) -> list[float]:
        with Context(TRAINING=1):
            return [replayed(*make_batch(random, max(8, round(256 * scale)))).item() for _ in range(steps)]

    # The JIT runs the first step, records the second, and replays from the third.
    untrained = train(3)[0]

    def work() -> dict[str, list[float]]:
        losses = train(max(20, round(50 * scale)))
        assert losses[-1] < untrained / 2, (untrained, losses)
        return {"losses": losses}

    return work


if __name__ == "__main__":
    with Context(DEV="CL"):
        workload.main(set_up)
