"""Models by name."""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Any

import keras
from pydantic import TypeAdapter, ValidationError

from keras_mixers.layers import Description
from keras_mixers.models import cfnet, efficientmixer
from keras_mixers.models.variant import Variant
from keras_mixers.recipe import explain
from tflite_export.errors import InputError

VARIANTS: dict[str, Variant] = {**cfnet.VARIANTS, **efficientmixer.VARIANTS}


def list_models() -> list[str]:
    """The names that `build` takes."""
    return list(VARIANTS)


def find_variant(name: str) -> Variant:
    if name not in VARIANTS:
        close = difflib.get_close_matches(name, VARIANTS, 1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise InputError(f"unknown model {name!r}. {hint}The models are: {', '.join(VARIANTS)}")
    return VARIANTS[name]


def build(
    name: str,
    num_classes: int | None = None,
    input_shape: Sequence[int | None] = (224, 224, 3),
    include_top: bool = True,
    weights: str | None = None,
    labels: Sequence[str] | None = None,
    crop: float = 1.0,
    **fields: Any,
) -> keras.Model:
    """A functional model from RGB in 0–255 to logits, or to its last map without `include_top`.

    `labels` and `crop` are saved in the model. `fields` change any field of the variant.
    """
    variant = _with_fields(name, fields)
    _check_shape(name, variant, input_shape)
    if weights is not None:
        raise InputError(f"{name} has no pretrained weights")
    classes = len(labels) if labels else variant.default_classes
    if num_classes is not None and (num_classes < 1 or (labels and num_classes != classes)):
        raise InputError(f"`num_classes` must be positive and match `labels`, not {num_classes}")
    pixels = keras.Input(input_shape, name="pixels")
    x = variant.features(Description(labels, crop, name="description")(pixels))
    if include_top:
        x = variant.head(keras.layers.GlobalAveragePooling2D("channels_last", name="pool")(x))
        x = keras.layers.Dropout(variant.dropout, name="dropout")(x)
        x = keras.layers.Dense(num_classes or classes, dtype="float32", name="logits")(x)
    return keras.Model(pixels, x, name=name)


def _with_fields(name: str, fields: dict[str, Any]) -> Variant:
    variant = find_variant(name)
    try:
        return TypeAdapter(type(variant)).validate_python(dataclasses.asdict(variant) | fields)
    except ValidationError as error:
        raise InputError(
            f"{name}: {explain(error)}. Its fields are: {', '.join(vars(variant))}"
        ) from None


def _check_shape(name: str, variant: Variant, shape: Sequence[int | None]) -> None:
    if len(shape) != 3 or shape[2] != 3:
        raise InputError(f"`input_shape` must be (height, width, 3), not {tuple(shape)}")
    if any(side is not None and side < variant.smallest_size for side in shape[:2]):
        raise InputError(
            f"a size of {shape[0]}×{shape[1]} is too small for {name}, "
            f"which needs {variant.smallest_size} pixels or more"
        )
