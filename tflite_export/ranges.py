"""The range that each activation's 256 steps should cover."""

import warnings
from collections.abc import Iterable

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tflite_export.graph import Graph
from tflite_export.runner import cores, quiet

Ranges = dict[int, tuple[float, float]]


class Calibration:
    """What each activation of a float graph held on some images."""

    def __init__(self, graph: Graph, images: Iterable[np.ndarray]) -> None:
        self.graph = graph
        with quiet(), warnings.catch_warnings(record=True):
            interpreter = Interpreter(
                model_content=bytes(graph),
                num_threads=cores(),
                experimental_preserve_all_tensors=True,
            )
            interpreter.allocate_tensors()
        self.tensors = graph.activations()
        readers = [interpreter.tensor(tensor) for tensor in self.tensors]
        extremes = []
        for image in images:
            interpreter.set_tensor(graph.subgraph.inputs[0], image[None].astype(np.float32))
            interpreter.invoke()
            extremes.append([(read().min(), read().max()) for read in readers])
        self.lows, self.highs = np.transpose(extremes, (2, 0, 1))

    def ranges(self, share: float) -> Ranges:
        """Ranges that hold every value of that share of the images."""
        lows, highs = np.quantile(self.lows, 1 - share, 0), np.quantile(self.highs, share, 0)
        ranges = dict(
            zip(self.tensors, zip(lows.tolist(), highs.tolist(), strict=True), strict=True)
        )
        # The winning class's score is an image's largest, so it must never be clipped.
        output = self.tensors.index(self.graph.subgraph.outputs[0])
        ranges[self.tensors[output]] = self.lows[:, output].min(), self.highs[:, output].max()
        ranges[int(self.graph.subgraph.inputs[0])] = 0.0, 255.0
        return ranges
