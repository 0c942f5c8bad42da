"""The settings that the user left open, chosen from the data."""

import math
import statistics
from typing import Any

from keras_mixers.data.dataset import Dataset, Split
from keras_mixers.recipe import Recipe
from tflite_export.runner import open_image

LARGEST_SIZE = 224
SMALLEST_SIZE = 32
EPOCHS = 30
FEWEST_STEPS = 300


def complete(options: dict[str, Any], dataset: Dataset) -> Recipe:
    settings = dataset.settings | options
    train = dataset.splits["train"]
    if "minutes" in options and "epochs" not in options:
        settings["epochs"] = None
    if "size" not in settings:
        settings["size"] = _size(train)
    recipe = Recipe.of(settings)
    defaults: dict[str, Any] = {}
    if recipe.size <= 64:
        defaults["min_area"] = 0.6  # a smaller crop of so few pixels often misses the object
    if not recipe.minutes:
        steps = max(1, len(train) // recipe.batch_size)
        defaults["epochs"] = max(EPOCHS, math.ceil(FEWEST_STEPS / steps))
    return Recipe.of(defaults | settings)


def _size(split: Split) -> int:
    """224, unless most photos are smaller: enlarging them costs time and adds nothing."""
    sample = split.sources[:: math.ceil(len(split) / 25)]
    side = statistics.median_low(min(open_image(source, LARGEST_SIZE).size) for source in sample)
    return min(LARGEST_SIZE, max(SMALLEST_SIZE, round(side / 32) * 32))
