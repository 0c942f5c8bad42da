"""A model's cost, read from its built layers."""

import math
from dataclasses import dataclass

import keras

from keras_mixers.layers.base import sublayers


@dataclass(frozen=True)
class Cost:
    """For one image. Convolutions and dense layers count, as in CFNet's equations 1 and 2."""

    parameters: int  # the trainable ones
    multiply_adds: int
    memory_access: int  # values read and written: inputs, outputs and kernels

    @property
    def cmar(self) -> float:
        """The computation-to-memory-access ratio."""
        return self.multiply_adds / self.memory_access


def cost(model: keras.Model) -> Cost:
    multiply_adds = memory_access = 0
    for layer in sublayers(model):
        if hasattr(layer, "kernel"):
            inputs = tuple(layer.get_build_config()["input_shape"])
            outputs, weights = layer.compute_output_shape(inputs), math.prod(layer.kernel.shape)
            multiply_adds += math.prod(outputs[1:-1]) * weights
            memory_access += math.prod(inputs[1:]) + math.prod(outputs[1:]) + weights
    parameters = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    return Cost(parameters, multiply_adds, memory_access)
