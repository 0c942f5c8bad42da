"""A recipe's model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras

from keras_mixers.models.registry import build, find_variant
from keras_mixers.recipe import Recipe
from tflite_export.errors import InputError


def build_for(recipe: Recipe, classes: Sequence[str], size: int | None = None) -> keras.Model:
    """At its starting weights, which follow from the seed and do not depend on `size`."""
    fields = find_variant(recipe.model).fields_for_size(recipe.size)
    fields |= {"drop_path": recipe.drop_path} | recipe.variant
    weights = recipe.weights or ("imagenet" if recipe.pretrained else None)
    keras.utils.set_random_seed(recipe.seed)
    with _policy(recipe.mixed_precision or "float32"):
        shape = (size or recipe.size, size or recipe.size, 3)
        model = build(recipe.model, None, shape, True, weights, classes, recipe.crop, **fields)
    if recipe.frozen_stages:
        _freeze_through(model, f"stage{recipe.frozen_stages}")
    return model


def build_plain(recipe: Recipe, classes: Sequence[str]) -> keras.Model:
    """In float32, as it is scored and saved."""
    return build_for(recipe.model_copy(update={"mixed_precision": None}), classes)


def _freeze_through(model: keras.Model, last: str) -> None:
    names = [layer.name for layer in model.layers]
    if last not in names:
        raise InputError(f"`frozen_stages`: {model.name} has no {last}")
    for layer in model.layers[: names.index(last)]:
        layer.trainable = False


@contextmanager
def _policy(name: str) -> Iterator[None]:
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)
