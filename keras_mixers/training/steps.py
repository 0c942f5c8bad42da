"""The steps of a run, in order: build, read, fit, export, report."""

import logging
import shutil
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import keras

from keras_mixers.data.batches import Batches
from keras_mixers.data.dataset import Dataset
from keras_mixers.data.prepared import Prepared
from keras_mixers.exporting import export
from keras_mixers.quantization.fine_tuning import fine_tune
from keras_mixers.recipe import Recipe
from keras_mixers.reporting.report import write_report
from keras_mixers.training.building import build_plain
from keras_mixers.training.devices import Devices
from keras_mixers.training.lesson import Lesson
from keras_mixers.training.run import Run
from keras_mixers.training.state import State
from tflite_export import runner
from tflite_export.errors import ExportError
from tflite_export.files import replacing

log = logging.getLogger(__name__)


def carry_out(
    run: Run,
    recipe: Recipe,
    dataset: Dataset,
    claim: AbstractContextManager[None],
    started: float,
    devices: Devices,
) -> None:
    """Of several processes, the first alone claims the folder and writes to it."""
    lesson = Lesson(build_plain(recipe, dataset.classes), recipe, dataset, devices)
    with ExitStack() as held:
        with devices.together():
            if devices.is_writer:
                held.enter_context(claim)
        if devices.gather(run.is_finished)[0]:  # by another run, while this one read the images
            return
        state = lesson.give(run, started)
        with devices.together():
            if devices.is_writer:
                _deliver(lesson.model, run, recipe, lesson.data, state)


def _deliver(model: keras.Model, run: Run, recipe: Recipe, data: Prepared, state: State) -> None:
    with replacing(run.keras_file) as draft:
        model.save(draft)
    exported = _export(model, run, recipe, data) if recipe.export else None
    write_report(run, recipe, data, model, state, exported)
    run.checkpoint.unlink()
    run.teacher_checkpoint.unlink(missing_ok=True)


def _export(model: keras.Model, run: Run, recipe: Recipe, data: Prepared) -> dict[str, Any]:
    log.info("Exporting to %s", recipe.precision)
    calibration = data.train.split.sources
    validation = (data.validation, data.validation.labels) if data.validation else None
    tune = partial(fine_tune, batches=Batches(data, recipe))
    try:
        report = export(
            model, run.tflite_file, recipe.precision, calibration, validation, fine_tune=tune
        )
    except ExportError as error:
        raise ExportError(
            f"{error}\nThe trained model is in {run.keras_file}, and `keras-mixers export` can "
            "convert it with another --precision"
        ) from None
    with replacing(run.runner_file) as draft:
        shutil.copyfile(runner.__file__, draft)
    return report
