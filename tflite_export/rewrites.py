"""Changes to a float32 graph that keep its function and suit XNNPACK."""

import numpy as np

from tflite_export.graph import Graph, Op

NARROW = 64


def widen_constants(graph: Graph) -> None:
    """Repeats narrow per-channel constants along the map's width.

    XNNPACK then makes one kernel call for each row of the map instead of one for each pixel.
    """
    for operator in graph.of_kind(Op.ADD, Op.SUB, Op.MUL):
        source, constant = operator.inputs
        shape = graph.tensors[source].shape
        if len(shape) == 4 and graph.is_constant(constant):
            values = graph.values(constant)
            if 1 < values.size <= NARROW and values.size == values.shape[-1]:
                graph.set_constant(operator, 1, np.tile(values.reshape(-1), (1, 1, shape[2], 1)))
