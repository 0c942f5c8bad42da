"""A recipe's teacher: found, fitted to the user's classes, and paired with the student."""

import logging
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_mixers.data.dataset import listed
from keras_mixers.data.prepared import Prepared
from keras_mixers.distillation import DKD, KD, SCD, ReviewKD
from keras_mixers.models.description import describe, load_model
from keras_mixers.recipe import Recipe
from keras_mixers.training import defaults
from keras_mixers.training.building import build_for
from keras_mixers.training.fit import fit
from keras_mixers.training.state import State
from tflite_export.errors import InputError

log = logging.getLogger(__name__)

METHODS = {"kd": KD, "dkd": DKD, "reviewkd": ReviewKD, "scd": SCD}


def find_teacher(recipe: Recipe, classes: Sequence[str]) -> keras.Model | None:
    """The other network of the recipe's method, if it has one."""
    if recipe.distill == "scd":
        return build_for(recipe.model_copy(update={"seed": recipe.seed + 1}), classes)
    if recipe.teacher is None:
        return None
    if recipe.teacher.endswith(".keras"):
        return _from_file(recipe.teacher, classes)
    return build_for(defaults.for_teacher(recipe), classes)


def fit_teacher(
    teacher: keras.Model, recipe: Recipe, data: Prepared, checkpoint: Path, started: float
) -> State:
    """On the student's images at the teacher's own size, as it will see them when it teaches."""
    log.info("Fitting the teacher, %s", recipe.teacher)
    own = defaults.for_teacher(recipe)
    resize = keras.layers.Resizing(own.size, own.size, data_format="channels_last")
    resizing = keras.Sequential([keras.Input((recipe.size, recipe.size, 3)), resize, teacher])
    return fit(resizing, own.model_copy(update={"size": recipe.size}), data, checkpoint, started)


def pair(student: keras.Model, teacher: keras.Model, recipe: Recipe) -> keras.Model:
    assert recipe.distill
    try:
        return METHODS[recipe.distill](student, teacher, **recipe.distill_options)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot distil with {recipe.distill}: {error}") from None


def _from_file(path: str, classes: Sequence[str]) -> keras.Model:
    """With its outputs put in the order of `classes`."""
    teacher = load_model(path)
    labels = describe(teacher)[0] or []
    if sorted(labels) != sorted(classes):
        raise InputError(
            f"{path}: a teacher must have the data's classes, {listed(classes)}, "
            f"and this one has {listed(labels) or 'no names for its own'}"
        )
    last, order = teacher.layers[-1], [labels.index(name) for name in classes]
    last.set_weights([weight[..., order] for weight in last.get_weights()])
    return teacher
