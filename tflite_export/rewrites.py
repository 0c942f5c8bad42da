"""Changes to a float32 graph that keep its function and suit XNNPACK."""

import numpy as np

from tflite_export.graph import Graph, Op

NARROW = 64


def widen_constants(graph: Graph) -> None:
    """Repeats narrow per-channel constants along the map's width.

    XNNPACK then makes one kernel call for each row of the map instead of one for each pixel.
    """
    for operator in graph.of_kind(Op.ADD, Op.SUB, Op.MUL):
        shape, values = graph.tensors[operator.inputs[0]].shape, graph.constant(operator.inputs[1])
        if values is not None and len(shape) == 4 and 1 < values.size == values.shape[-1] <= NARROW:
            graph.set_constant(
                operator, 1, np.tile(values.reshape(1, 1, 1, -1), (1, 1, shape[2], 1))
            )
