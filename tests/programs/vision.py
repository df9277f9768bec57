"""OpenCV: finds the edges in each frame of a made-up clip, which it uploads and downloads."""

import os
import zlib
from collections.abc import Callable

import cv2
import numpy
import workload
from numpy.typing import NDArray

Picture = NDArray[numpy.uint8]


def find_edges(frame: Picture) -> Picture:
    grey = cv2.cvtColor(cv2.UMat(frame), cv2.COLOR_BGR2GRAY)
    edges: Picture = cv2.Canny(cv2.GaussianBlur(grey, (5, 5), 0), 40, 120).get()
    return edges


def draw_clip(width: int, height: int, count: int) -> list[Picture]:
    unit, seed = width // 16, workload.arguments().seed
    background = numpy.empty((height, width, 3), numpy.uint8)
    background[:] = numpy.linspace((20 + seed % 32, 40 + seed // 32 % 32, 60), (110, 90, 70), width)

    def frame(number: int) -> Picture:
        picture = background.copy()
        cv2.putText(
            picture, f"frame {number}", (unit, 3 * unit), cv2.FONT_HERSHEY_DUPLEX, unit / 20, (0, 255, 255)
        )
        cv2.circle(
            picture, (2 * unit + number * unit // 2 % (12 * unit), 6 * unit), unit, (250, 240, 230), -1
        )
        return picture

    return [frame(number) for number in range(count)]


def set_up(
    scale: float,
    make_clip: Callable[[int, int, int], list[Picture]] = draw_clip,
    summarise: Callable[[Picture], int] = lambda edges: zlib.crc32(edges.data),
) -> workload.Work:
    # By default OpenCV takes only a GPU, and goes on without OpenCL after an error.
    os.environ.setdefault("OPENCV_OPENCL_DEVICE", ":GPU|CPU:0")
    os.environ["OPENCV_OPENCL_RAISE_ERROR"] = "1"
    assert cv2.ocl.useOpenCL(), "OpenCV has no OpenCL device"
    unit = max(20, round(120 * scale**0.5))
    first, *clip = make_clip(16 * unit, 9 * unit, 1 + max(5, round(15 * scale)))
    assert find_edges(first).any(), "the first frame has no edges"
    return lambda: {"edges": [summarise(find_edges(picture)) for picture in clip]}


if __name__ == "__main__":
    workload.main(set_up)
