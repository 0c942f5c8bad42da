"""Choosing how to quantise a graph: the plain way first, then ever costlier repairs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from tflite_export.equalize import equalize_channels
from tflite_export.graph import Graph
from tflite_export.quantize import Plan, to_int8
from tflite_export.ranges import Calibration
from tflite_export.runner import Network

Layer = list[int]  # the outputs of a convolution and of the operations up to the next one
FineTune = Callable[[Plan], Plan | None]

SHARES = 1.0, 0.9, 0.5
BLOW_UP = 20  # times the median image's largest output
TRIAL_IMAGES = 48
COMPARED_VALUES = 20_000
NARROWED_LAYERS = 12
MOST_IN_FLOAT = 0.5


def candidates(
    graph: Graph, images: list[np.ndarray], keep_float: Sequence[str], fine_tune: FineTune | None
) -> Iterator[tuple[bytes, list[str]]]:
    """Files for the gate to try in turn, each with the repairs that went into it."""
    graph, (images, outputs) = Graph(bytes(graph)), _tame(graph, images)
    trial = slice(None, None, -(-len(images) // TRIAL_IMAGES))

    def error(plan: Plan) -> float:
        pairs = zip(_outputs(to_int8(plan), images[trial]), outputs, strict=True)
        return sum(np.mean((now - was[trial]) ** 2) / (was.var() + 1e-12) for now, was in pairs)

    equalize_channels(graph, images)
    seen = Calibration(graph, images)
    plans = [Plan(graph, seen.ranges(share), seen.means, tuple(keep_float)) for share in SHARES]
    plan = min(plans, key=error) if len(images) > 1 else plans[0]
    yield to_int8(plan), []

    layers = _worst_first(plan, error)
    for layer in layers[:NARROWED_LAYERS]:
        plan = min((_narrowed(plan, layer, factor) for factor in (1, 0.7, 0.45, 0.25)), key=error)
    repairs = ["searched for better ranges in the worst layers"]
    yield to_int8(plan), repairs

    if tuned := fine_tune and fine_tune(plan):
        yield to_int8(tuned), [*repairs, "fine-tuned the weights and ranges with int8 rounding"]

    # From the plan before fine-tuning, whose layers have not learnt to cancel each other's errors.
    count = 1
    while count <= MOST_IN_FLOAT * len(layers):
        kept = plan.with_float(tensor for layer in layers[:count] for tensor in layer)
        yield (
            to_int8(kept),
            [*repairs, f"kept the worst {count} of {len(layers)} layers in float32"],
        )
        count *= 2


def _tame(graph: Graph, images: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The images on which the outputs do not explode, and those outputs.

    A barely trained model can explode on an odd image, whose ranges would drown all others.
    """
    outputs = _outputs(bytes(graph), images)
    sizes = np.abs(outputs[0]).max(1)
    kept = ~(sizes > BLOW_UP * np.median(sizes))
    return list(compress(images, kept)), [output[kept] for output in outputs]


def _outputs(flatbuffer: bytes, images: list[np.ndarray]) -> list[np.ndarray]:
    """For each output, a row for each image. A large map gives a fixed sample of its values."""
    network, random = Network(flatbuffer), np.random.default_rng(0)
    sizes = [np.prod(output["shape"]) for output in network.outputs]
    places = [random.choice(size, min(size, COMPARED_VALUES), replace=False) for size in sizes]
    rows = (
        map(np.take, network.invoke(image.reshape(network.input["shape"])), places)
        for image in images
    )
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _worst_first(plan: Plan, error: Callable[[Plan], float]) -> list[Layer]:
    """The layers, by the error that each makes when it alone is in int8."""
    layers: list[Layer] = []
    for operator in plan.graph.operators:
        if plan.graph.has_kernel(operator) or not layers:
            layers.append([])
        layers[-1].append(int(operator.outputs[0]))
    everything = {tensor for layer in layers for tensor in layer}
    return sorted(layers, key=lambda layer: -error(plan.with_float(everything - {*layer})))


def _narrowed(plan: Plan, tensors: Iterable[int], factor: float) -> Plan:
    """Cuts the long side of each range, where the outliers are."""
    ranges = dict(plan.ranges)
    for tensor in (ranges.keys() & set(tensors)) - {*plan.graph.outputs}:
        limit = factor * np.abs(ranges[tensor]).max()
        ranges[tensor] = max(ranges[tensor][0], -limit), min(ranges[tensor][1], limit)
    return replace(plan, ranges=ranges)
