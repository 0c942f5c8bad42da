"""Mask R-CNN's three networks. Each becomes one signature of the exported file."""

from functools import partial

import keras
from keras import layers

from keras_mixers.detection.pyramid import pyramid
from keras_mixers.detection.settings import Settings
from keras_mixers.layers import ConvNorm
from keras_mixers.layers.base import Tensor
from keras_mixers.models.description import stages
from tflite_export.detector import BOX_SIZE, MASK_SIZE, RATIOS

OUTPUTS = {
    "first_stage": ("features", "objectness", "deltas"),
    "box_head": ("logits", "deltas"),
    "mask_head": ("masks",),
}

hidden = partial(ConvNorm, use_bias=True, norm=False, activation="relu", gain=2)
predictor = partial(ConvNorm, use_bias=True, norm=False, gain=0.01)


def first_stage(backbone: keras.Model, settings: Settings) -> keras.Model:
    """The backbone, the pyramid and the RPN. Each output is one column of all the levels' cells."""
    levels = pyramid(backbone.input, stages(backbone), settings)
    rpn = hidden(settings.pyramid_width, settings.rpn_kernel_size, name="rpn")
    x = _column([rpn(level) for level in levels])
    objectness, deltas = predictor(len(RATIOS))(x), predictor(4 * len(RATIOS))(x)
    outputs = [_column(levels[:-1]), objectness, deltas]
    return keras.Model(backbone.input, outputs, name="first_stage")


def box_head(classes: int, settings: Settings) -> keras.Model:
    """Logits, with the background's last, and each class's deltas."""
    pooled = keras.Input((BOX_SIZE, BOX_SIZE, settings.pyramid_width))
    x = layers.Reshape((1, 1, -1))(pooled)
    x = hidden(settings.box_width)(hidden(settings.box_width)(x))
    return keras.Model(
        pooled, [predictor(classes + 1)(x), predictor(4 * classes)(x)], name="box_head"
    )


def mask_head(classes: int, settings: Settings) -> keras.Model:
    """Each class's logits, at twice the pooled size."""
    size, width = MASK_SIZE, settings.mask_width
    x = pooled = keras.Input((size, size, settings.pyramid_width))
    for _ in range(settings.mask_depth):
        x = hidden(width, 3)(x)
    # The transposed 2×2 is a 1×1 to four cells, which are put in their places last.
    x = predictor(classes)(layers.Reshape((size, 4 * size, width))(hidden(4 * width)(x)))
    x = layers.Permute((1, 3, 2, 4))(layers.Reshape((size, size, 2, 2 * classes))(x))
    return keras.Model(pooled, layers.Reshape((2 * size, 2 * size, classes))(x), name="mask_head")


def _column(maps: list[Tensor]) -> Tensor:
    return layers.Concatenate(1)([layers.Reshape((-1, 1, x.shape[-1]))(x) for x in maps])
