"""A Keras model's outputs on a stream of images."""

from collections.abc import Iterable
from itertools import islice

import keras
import numpy as np


def predict(model: keras.Model, images: Iterable[np.ndarray], size: int = 32) -> np.ndarray:
    """Every batch is padded to one size, so that the model compiles once."""
    stream, outputs = iter(images), []
    while batch := list(islice(stream, size)):
        padded = np.stack(batch + batch[:1] * (size - len(batch)), dtype=np.float32)
        outputs.append(np.asarray(model.predict_on_batch(padded), np.float32)[: len(batch)])
    return np.concatenate(outputs)


def are_logits(model: keras.Model, outputs: np.ndarray) -> bool:
    """Whether the model leaves its softmax, or a single output's sigmoid, to the caller."""
    if outputs.shape[-1] == 1:
        return getattr(model.layers[-1], "activation", None) is not keras.activations.sigmoid
    return not (outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, atol=1e-2))
