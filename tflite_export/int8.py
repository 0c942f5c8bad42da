"""Choosing how to quantise a graph: the plain way first, then repairs."""

from collections.abc import Iterator, Sequence

import numpy as np

from tflite_export.graph import Graph
from tflite_export.quantize import to_int8
from tflite_export.ranges import Calibration


def candidates(
    graph: Graph, images: list[np.ndarray], keep_float: Sequence[str]
) -> Iterator[tuple[bytes, list[str]]]:
    yield to_int8(graph, Calibration(graph, images).ranges(1.0), keep_float), []
