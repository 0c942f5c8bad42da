"""What `DATA` may be."""

from pathlib import Path

import numpy as np

from keras_mixers.data.dataset import Dataset, Split
from keras_mixers.data.folders import read_folders
from keras_mixers.data.splitting import stratified_split


def open_data(data: str | Path) -> Dataset:
    """A folder of class folders, or `digits`. Write `./digits` for a folder of that name."""
    return _digits() if data == "digits" else read_folders(Path(data).expanduser())


def _digits() -> Dataset:
    """scikit-learn's copy of the UCI handwritten digits, a fifth of it kept for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    everything = Split(list(np.rint(digits.images * 255 / 16).astype(np.uint8)), digits.target)
    train, test = stratified_split(everything.labels, 0.2, seed=0)
    splits = {"train": everything.take(train), "test": everything.take(test)}
    settings = {"model": "cfnet_a", "epochs": 15, "flip": False, "min_area": 0.7}
    return Dataset("digits", [str(digit) for digit in range(10)], splits, settings)
