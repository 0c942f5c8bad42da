"""Fine-tuning behind frozen BatchNorms, without moving the mean of any convolution's output.

In a pretrained network, the mean of a layer's input has up to 15 times the energy of what varies
around it. A BatchNorm that learns takes that mean out again, but a frozen one does not. The mean
then dominates the gradient, and each step shifts whole channels, so that only a small rate is
safe. Keeping the steps at right angles to it is the centring of LeCun et al., 1998, "Efficient
BackProp", moved into the optimiser.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mixers.layers import ConvNorm
from keras_mixers.layers.base import Tensor
from keras_mixers.training.adamw import TwoRateAdamW

Directions = list[np.ndarray | None]  # one for each trainable weight, or None to leave it free


def mean_directions(model: keras.Model, images: np.ndarray) -> Directions:
    """Returns the direction of each convolution's mean input on these images, as a unit column."""
    if isinstance(model, keras.Sequential):  # a teacher behind its resizing
        resize, model = model.layers
        images = resize(images)
    layers = [layer for layer in model.layers if _mixes_channels(layer) and layer.trainable]
    means = [ops.mean(layer.input, (0, 1, 2)) for layer in layers]
    found = keras.Model(model.input, means)(images) if layers else []
    directions = {}
    for layer, mean in zip(layers, keras.tree.flatten(found), strict=True):
        patch = np.tile(ops.convert_to_numpy(mean), math.prod(layer.kernel.shape[:2]))
        directions[id(layer.kernel)] = patch[:, None] / (np.linalg.norm(patch) + 1e-12)
    return [directions.get(id(weight)) for weight in model.trainable_weights]


def _mixes_channels(layer: keras.Layer) -> bool:
    if isinstance(layer, ConvNorm):
        return not layer.depthwise
    return isinstance(layer, keras.layers.Conv2D) and layer.groups == 1


class CentredAdamW(TwoRateAdamW):
    """AdamW that keeps the steps of some kernels, given by their places, off one direction each."""

    directions: dict[int, np.ndarray]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Any) -> None:
        direction = self.directions.get(self._get_variable_index(variable))
        if direction is None:
            super().update_step(gradient, variable, learning_rate)
            return

        def along(kernel: Tensor) -> Tensor:
            return ops.matmul(direction.T, ops.reshape(kernel, (len(direction), -1)))

        def as_kernel(lengths: Tensor) -> Tensor:
            return ops.reshape(ops.multiply(direction, lengths), variable.shape)

        before = along(variable)
        super().update_step(gradient - as_kernel(along(gradient)), variable, learning_rate)
        # Adam scales each weight's step by itself, which turns the step partly back.
        self.assign_sub(variable, as_kernel(along(variable) - before))
