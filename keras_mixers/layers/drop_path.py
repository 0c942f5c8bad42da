"""Stochastic depth."""

from typing import Any

import keras

from keras_mixers.layers.base import serializable


@serializable
class DropPath(keras.layers.Dropout):
    """Drops a residual branch whole, for each image on its own."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(rate, **kwargs | {"noise_shape": (None, 1, 1, 1)})
