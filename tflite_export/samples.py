"""The images that a caller hands to `convert`, checked and brought to the model's size."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tflite_export.runner import InputError, Resize, load_image


class Images:
    """Paths, Pillow images or arrays in 0–255, read one at a time.

    An array that already has the model's shape is used as it is.
    """

    def __init__(self, name: str, sources: Sequence[Any] | np.ndarray, resize: Resize) -> None:
        if isinstance(sources, str) or not hasattr(sources, "__getitem__") or not len(sources):
            raise InputError(f"`{name}` must be a list or array of at least one image")
        self.name, self.sources, self.resize = name, sources, resize
        floats = [a for a in self._spread(16) if isinstance(a, np.ndarray) and a.dtype.kind == "f"]
        if floats and max(array.max() for array in floats) <= 1:
            raise self._wrong_scale()

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self._pixels(self.sources[index]) for index in range(len(self)))

    def sample(self, count: int) -> list[np.ndarray]:
        """At most that many, from all through the list: it may be sorted by class."""
        return [self._pixels(source) for source in self._spread(count)]

    def _spread(self, count: int) -> list[Any]:
        order = np.random.default_rng(0).permutation(len(self))
        return [self.sources[int(index)] for index in order[:count]]

    def _pixels(self, source: Any) -> np.ndarray:
        if isinstance(source, np.ndarray):
            if not 0 <= source.min() <= source.max() <= 255:
                raise self._wrong_scale()
            source = source if source.dtype == np.uint8 else np.rint(source).astype(np.uint8)
            if source.shape == (self.resize.height, self.resize.width, 3):
                return source
        return load_image(source, self.resize)

    def _wrong_scale(self) -> InputError:
        return InputError(
            f"`{self.name}` must hold pixels from 0 to 255, as the board gives them. "
            "If the model needs another range, start it with a `keras.layers.Rescaling`."
        )


def class_indices(labels: Any, images: int, classes: int) -> np.ndarray:
    """Validation labels, given as indices or one-hot rows."""
    labels = np.asarray(labels)
    labels = labels.argmax(1) if labels.shape[1:] == (classes,) else labels.reshape(-1)
    if len(labels) != images or not np.isin(labels, range(classes)).all():
        raise InputError(
            f"`validation` needs a class index from 0 to {classes - 1} "
            f"for each of its {images} images"
        )
    return np.asarray(labels, int)


def patterns(resize: Resize, count: int = 16) -> list[np.ndarray]:
    """Smooth random pictures, for when no real ones are needed."""
    seeds = np.random.default_rng(0).integers(0, 256, (count, 7, 7, 3), np.uint8)
    return [load_image(seed, resize) for seed in seeds]
