"""OpenCV: the work of `vision.py`, on frames like a camera's, which compress far less than made-up ones.

The clip pans across the photograph that matplotlib has among its samples, enlarged to the frame's height and
mirrored to fill its width. Each frame has noise of its own, as from a sensor.
"""

import importlib.util
from pathlib import Path

import cv2
import numpy
import vision
import workload

# The noise's standard deviation, of 255 levels.
NOISE = 2


def make_clip(width: int, height: int, count: int) -> list[vision.Picture]:
    # Importing matplotlib would take longer than all the rest.
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin, "matplotlib is not installed"
    photograph = cv2.imread(str(Path(package.origin).parent / "mpl-data/sample_data/grace_hopper.jpg"))
    assert photograph is not None, "matplotlib has no photograph"
    enlargement, pan = height / photograph.shape[0], width // 100
    enlarged = cv2.resize(photograph, None, fx=enlargement, fy=enlargement, interpolation=cv2.INTER_CUBIC)
    view = cv2.copyMakeBorder(enlarged, 0, 0, 0, width + count * pan, cv2.BORDER_REFLECT)
    cv2.setRNGSeed(1 + workload.arguments().seed)

    def frame(number: int) -> vision.Picture:
        noise = numpy.empty((height, width, 3), numpy.int16)
        cv2.randn(noise, (0,) * 3, (NOISE,) * 3)
        exposed = view[:height, number * pan : number * pan + width] + noise
        picture: vision.Picture = exposed.clip(0, 255).astype(numpy.uint8)
        return picture

    return [frame(number) for number in range(count)]


if __name__ == "__main__":
    # On a GPU, OpenCV finds slightly different edges in a noisy frame from run to run, so they are counted.
    workload.main(lambda scale: vision.set_up(scale, make_clip, cv2.countNonZero))
