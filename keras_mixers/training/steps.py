"""The steps of a run, in order: build, read, fit, export, report."""

import logging
import shutil
from contextlib import AbstractContextManager
from functools import partial
from time import monotonic
from typing import Any

import keras

from keras_mixers.data.batches import Batches
from keras_mixers.data.dataset import Dataset
from keras_mixers.data.prepared import Prepared, prepare
from keras_mixers.exporting import export
from keras_mixers.models.description import describe
from keras_mixers.quantization.fine_tuning import fine_tune
from keras_mixers.recipe import Recipe
from keras_mixers.reporting.report import write_report
from keras_mixers.training.building import build_for
from keras_mixers.training.fit import fit
from keras_mixers.training.run import Run
from keras_mixers.training.teachers import find_teacher, fit_teacher, pair
from tflite_export import runner
from tflite_export.errors import ExportError
from tflite_export.files import replacing

log = logging.getLogger(__name__)


def carry_out(
    run: Run, recipe: Recipe, dataset: Dataset, claim: AbstractContextManager[None], started: float
) -> None:
    """Nothing is written until the models are built and every image has been read."""
    teacher, model = find_teacher(recipe, dataset.classes), build_for(recipe, dataset.classes)
    learner = model if teacher is None else pair(model, teacher, recipe)
    data = prepare(dataset, describe(model)[1], recipe.validation_fraction, recipe.seed)
    with claim:
        if run.is_finished:  # by another process, while this one read the images
            return
        if recipe.fits_teacher:
            taught = fit_teacher(teacher, recipe, data, run.teacher_checkpoint, started)
            learner = pair(model, teacher, recipe)
            if not run.checkpoint.exists():  # the teacher's time counts, even from before a kill
                started = min(started, monotonic() - taught.seconds)
        start = "scratch" if recipe.from_scratch else "pretrained weights"
        log.info(
            f"Training {recipe.model} from {start} "
            f"at {recipe.size} px on {keras.backend.backend()}: {len(data.classes)} classes, "
            f"{len(data.train)} training and {len(data.validation)} validation images"
        )
        state = fit(learner, recipe, data, run.checkpoint, started)
        # What users load is in float32, with no optimiser and nothing frozen.
        plain = recipe.model_copy(update={"mixed_precision": None, "frozen_stages": 0})
        trained = build_for(plain, data.classes)
        trained.set_weights(model.get_weights())
        with replacing(run.keras_file) as draft:
            trained.save(draft)
        log.info("Exporting to %s", recipe.precision)
        exported = _export(trained, run, recipe, data)
        with replacing(run.runner_file) as draft:
            shutil.copyfile(runner.__file__, draft)
        write_report(run, recipe, data, trained, state, exported)
        run.checkpoint.unlink()
        run.teacher_checkpoint.unlink(missing_ok=True)


def _export(model: keras.Model, run: Run, recipe: Recipe, data: Prepared) -> dict[str, Any]:
    calibration, validation = data.train.split.sources, (data.validation, data.validation.labels)
    tune = partial(fine_tune, batches=Batches(data, recipe))
    try:
        return export(
            model, run.tflite_file, recipe.precision, calibration, validation, fine_tune=tune
        )
    except ExportError as error:
        raise ExportError(
            f"{error}\nThe trained model is in {run.keras_file}, and `keras-mixers export` can "
            "convert it with another --precision"
        ) from None
