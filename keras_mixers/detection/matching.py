"""Which boxes learn from which objects."""

import keras
from keras import ops

from keras_mixers.detection.boxes import largest
from keras_mixers.layers.base import Tensor
from keras_mixers.layers.one_pass import in_one_pass
from tflite_export.detector import area, intersection, iou

BACKGROUND, IGNORED = -1, -2


def match(
    boxes: Tensor, truth: dict[str, Tensor], low: float, high: float, rescue: bool, training: bool
) -> Tensor:
    """For each box its object's index, from an IoU of `high`, or BACKGROUND below `low`.

    With `rescue`, each object's best boxes match at any IoU. A box in a crowd is not background.
    """
    real, crowd = truth["labels"] >= 0, ops.cast(truth["crowd"], "bool")
    masks = (ops.cast(m, "float32")[:, None] for m in (real & ~crowd, real & crowd))
    matches = in_one_pass(
        _match, training, boxes, truth["boxes"], *masks, low=low, high=high, rescue=rescue
    )
    return ops.cast(matches, "int32")


def sample(
    matches: Tensor, count: int, positives: int, seed: keras.random.SeedGenerator
) -> tuple[Tensor, Tensor]:
    """`count` random indices, and which of them are not padding.

    At most `positives` have an object, and they come first.
    """
    luck = keras.random.uniform(ops.shape(matches), dtype="float32", seed=seed)
    cut = largest(ops.where(matches >= 0, luck, -1.0), positives)[0][:, -1:]
    others = ops.where(ops.equal(matches, BACKGROUND), luck, -1.0)
    rank, indices = largest(ops.where((matches >= 0) & (luck >= cut), luck + 2, others), count)
    return indices, rank >= 0


def _match(
    boxes: Tensor,
    objects: Tensor,
    single: Tensor,
    crowd: Tensor,
    low: float,
    high: float,
    rescue: bool,
) -> Tensor:
    overlaps = iou(boxes, objects, ops) * single
    best = ops.max(overlaps, -1)
    matched = best >= high
    if rescue:
        nearest = overlaps >= ops.max(overlaps, 1, keepdims=True) * (1 - 1e-6)
        matched = matched | ops.any(nearest & (overlaps > 0), -1)
    is_clear = 2 * ops.max(intersection(boxes, objects, ops) * crowd, -1) < area(boxes)
    unmatched = ops.where((best < low) & is_clear, BACKGROUND, IGNORED)
    return ops.cast(ops.where(matched, ops.argmax(overlaps, -1), unmatched), "float32")
