"""A float32 graph in int8 or float16, through ai-edge-quantizer."""

import contextlib
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_quantizer import Quantizer, qtyping
from ai_edge_quantizer.algorithm_manager import AlgorithmName

from tflite_export.graph import Graph, Op
from tflite_export.ranges import Ranges

Name = qtyping.TFLOperationName

# XNNPACK takes these in float32 only. Between two int8 tensors it turns an activation into a table
# of 256 values, so GELU is exact and costs what an int8 operation would.
FLOAT_KINDS = (Name.GELU, Name.HARD_SWISH, Name.RSQRT, Name.SOFTMAX, Name.SQUARED_DIFFERENCE)


def to_int8(graph: Graph, ranges: Ranges, keep_float: Iterable[str] = ()) -> bytes:
    """Full int8, except operations whose output's name matches a pattern of `keep_float`."""
    quantizer = Quantizer(bytearray(bytes(graph)))
    quantizer.add_static_config(".*", Name.ALL_SUPPORTED, 8, 8)
    exceptions = [(".+", kind) for kind in FLOAT_KINDS]
    for pattern, kind in exceptions + [(pattern, Name.ALL_SUPPORTED) for pattern in keep_float]:
        quantizer.update_quantization_recipe(pattern, kind, algorithm_key=AlgorithmName.NO_QUANTIZE)
    ranges = {tensor: _not_empty(*bounds) for tensor, bounds in ranges.items()}
    bounds = {
        graph.name(tensor): {
            "min": np.atleast_1d(np.float32(low)),
            "max": np.atleast_1d(np.float32(high)),
        }
        for tensor, (low, high) in (ranges | _weight_ranges(graph, ranges)).items()
    }
    return _run(quantizer, bounds)


def to_float16(graph: Graph) -> bytes:
    """Weights stored in float16. The arithmetic stays float32, so every board can run it."""
    quantizer = Quantizer(bytearray(bytes(graph)))
    quantizer.add_weight_only_config(
        ".*", Name.ALL_SUPPORTED, 16, algorithm_key=AlgorithmName.FLOAT_CASTING
    )
    return _run(quantizer, None)


def _not_empty(low: float, high: float) -> tuple[float, float]:
    """XNNPACK refuses the scale of a tensor that was always zero."""
    return min(low, 0.0), max(high, min(low, 0.0) + 1e-3, 0.0)


def _weight_ranges(graph: Graph, ranges: Ranges) -> dict[int, Any]:
    """Each output channel's range, widened where the channel has died.

    A bias is stored in 32 bits at the input's scale times the weights'. With weights near zero it
    would overflow, and XNNPACK would refuse the channel's multiplier.
    """
    found = {}
    for operator in graph.of_kind(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED):
        source, kernel, *rest = operator.inputs
        weights, bias = graph.constant(kernel), graph.constant(rest[0]) if rest else None
        if weights is None or source not in ranges:
            continue
        channel_axis = 3 if graph.kind(operator) == Op.DEPTHWISE_CONV_2D else 0
        others = tuple(axis for axis in range(weights.ndim) if axis != channel_axis)
        largest = np.abs(weights).max(others, keepdims=True)
        step_in, step_out = (
            np.ptp(ranges[tensor]) / 255 for tensor in (source, operator.outputs[0])
        )
        stored = (
            step_out if bias is None else np.maximum(np.abs(bias).reshape(largest.shape), step_out)
        )
        bound = np.maximum(largest, 127 * stored / (step_in * 2**28))
        found[int(kernel)] = -bound, bound
    return found


def _run(quantizer: Quantizer, bounds: dict[str, Any] | None) -> bytes:
    with contextlib.redirect_stderr(io.StringIO()):  # one progress bar has no switch
        result = quantizer.quantize(bounds, enable_progress_bar=False, enable_progress_report=False)
    return bytes(result.quantized_model)
