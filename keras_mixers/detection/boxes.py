"""Box coding, NMS and RoIAlign on batches of a fixed shape. A box without area is padding."""

from collections.abc import Sequence

from keras import ops

from keras_mixers.layers.base import Tensor
from keras_mixers.layers.one_pass import in_one_pass
from tflite_export.detector import area, iou, taps


def encode(targets: Tensor, boxes: Tensor, units: Sequence[float] = (1, 1)) -> Tensor:
    """The deltas that `decode` takes from `boxes` to `targets`."""
    wanted, sides = (ops.maximum(b[..., 2:] - b[..., :2], 1e-3) for b in (targets, boxes))
    shifts = (targets[..., :2] + wanted / 2 - boxes[..., :2]) / sides - 0.5
    return ops.concatenate([shifts / units[0], ops.log(wanted / sides) / units[1]], -1)


def gather(rows: Tensor, indices: Tensor) -> Tensor:
    """For each image, those of its rows."""
    return ops.take(ops.reshape(rows, (-1, *rows.shape[2:])), _across(indices, rows.shape[1]), 0)


def largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each image, the best scores in order, and their indices."""
    return ops.top_k(scores, min(count, scores.shape[-1]))


def suppress(boxes: Tensor, threshold: float, training: bool = False) -> Tensor:
    """NMS: which to keep, of boxes that come best first.

    Keeping what no kept box beats, again and again, settles on the greedy answer in a few rounds.
    """
    beats, real = in_one_pass(_beats, training, boxes, threshold=threshold), area(boxes) > 0

    def again(kept: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        now = real & (ops.matmul(ops.cast(kept, "float32")[:, None], beats)[:, 0] < 0.5)
        return now, ops.any(ops.not_equal(now, kept))

    return ops.while_loop(lambda _, changed: changed, again, (real, ops.array(True)))[0]


def roi_align(
    features: Tensor, boxes: Tensor, canvas: Sequence[int], size: int, samples: int
) -> Tensor:
    """From (images, cells, channels), a square map for each box of each image in turn."""
    cells, weights = taps(ops.reshape(boxes, (-1, 4)), canvas, size, samples, ops)
    cells = ops.reshape(ops.cast(cells, "int32"), (-1, boxes.shape[1] * size**2 * 4 * samples**2))
    values = ops.reshape(gather(features, cells), (-1, 4 * samples**2, features.shape[-1]))
    return ops.reshape(ops.matmul(weights[:, None], values), (-1, size, size, features.shape[-1]))


def _beats(boxes: Tensor, threshold: float) -> Tensor:
    rank = ops.arange(boxes.shape[1])
    return ops.cast((iou(boxes, boxes, ops) > threshold) & (rank[:, None] < rank), "float32")


def _across(indices: Tensor, rows: int) -> Tensor:
    """Each image's indices, counted from the start of the batch."""
    return indices + rows * ops.arange(ops.shape(indices)[0], dtype="int32")[:, None]
