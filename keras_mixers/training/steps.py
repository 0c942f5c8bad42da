"""The steps of a run, in order: build, read, fit, export, report."""

import logging
import shutil
from contextlib import AbstractContextManager
from typing import Any

import keras

from keras_mixers.data.dataset import Dataset
from keras_mixers.data.prepared import Prepared, prepare
from keras_mixers.exporting import export
from keras_mixers.models.description import describe
from keras_mixers.models.registry import build, find_variant
from keras_mixers.recipe import Recipe
from keras_mixers.reporting.report import write_report
from keras_mixers.training.fit import fit
from keras_mixers.training.run import Run
from tflite_export import runner
from tflite_export.errors import ExportError
from tflite_export.files import replacing

log = logging.getLogger(__name__)


def carry_out(
    run: Run, recipe: Recipe, dataset: Dataset, claim: AbstractContextManager[None], started: float
) -> None:
    """Nothing is written until the model is built and every image has been read."""
    model = build_for(recipe, dataset.classes, recipe.mixed_precision or "float32")
    data = prepare(dataset, describe(model)[1], recipe.validation_fraction, recipe.seed)
    with claim:
        log.info(
            "Training %s at %d px on %s: %d classes, %d training and %d validation images",
            *(recipe.model, recipe.size, keras.backend.backend()),
            *(len(data.classes), len(data.train), len(data.validation)),
        )
        state = fit(model, recipe, data, run.checkpoint, started)
        # A twin without the optimiser, in float32, is what users load.
        trained = build_for(recipe, dataset.classes, "float32")
        trained.set_weights(model.get_weights())
        with replacing(run.keras_file) as draft:
            trained.save(draft)
        log.info("Exporting to %s", recipe.precision)
        exported = _export(trained, run, recipe, data)
        with replacing(run.runner_file) as draft:
            shutil.copyfile(runner.__file__, draft)
        write_report(run, recipe, data, trained, state, exported)
        run.checkpoint.unlink()


def build_for(recipe: Recipe, classes: list[str], policy: str) -> keras.Model:
    fields = find_variant(recipe.model).fields_for_size(recipe.size)
    fields |= {"drop_path": recipe.drop_path} | recipe.variant
    shape = (recipe.size, recipe.size, 3)
    keras.utils.set_random_seed(recipe.seed)
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        return build(recipe.model, input_shape=shape, labels=classes, crop=recipe.crop, **fields)
    finally:
        keras.config.set_dtype_policy(previous)


def _export(model: keras.Model, run: Run, recipe: Recipe, data: Prepared) -> dict[str, Any]:
    validation = data.validation, data.validation.labels
    try:
        return export(
            model, run.tflite_file, recipe.precision, data.train.split.sources, validation
        )
    except ExportError as error:
        raise ExportError(
            f"{error}\nThe trained model is in {run.keras_file}, and `keras-mixers export` can "
            "convert it with another --precision"
        ) from None
