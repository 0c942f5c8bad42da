"""Scores a finished run's models, and writes report.json and report.html."""

from dataclasses import asdict
from typing import Any

import keras
import numpy as np

from keras_mixers.analysis import cost
from keras_mixers.data.prepared import Prepared
from keras_mixers.recipe import Recipe
from keras_mixers.reporting.page import render_page
from keras_mixers.scoring import Predictor, score
from keras_mixers.training.run import Run, write_json
from keras_mixers.training.state import State
from tflite_export.files import replacing
from tflite_export.inference import predict
from tflite_export.runner import probabilities


def write_report(
    run: Run,
    recipe: Recipe,
    data: Prepared,
    model: keras.Model,
    state: State,
    exported: dict[str, Any] | None,
) -> None:
    """The scores are on the test split if there is one. By now it can choose nothing."""
    images, floats = data.scored, probabilities(predict(model, data.scored))
    scores = Predictor(run.tflite_file).scores(images) if exported else floats
    report = training_report(recipe, data, model, state, floats.argmax(-1)) | {
        **asdict(cost(model)),
        **score(images.labels, scores.argmax(-1), data.classes),
        "export": exported and exported | {"file": run.tflite_file.name},
    }
    with replacing(run.html_file) as draft:
        draft.write_text(render_page(report, images, scores), "utf-8", "replace")
    write_json(run.report_file, report)


def training_report(
    recipe: Recipe, data: Prepared, model: keras.Model, state: State, predicted: np.ndarray
) -> dict[str, Any]:
    """What holds for any trained model, given its classes for the scored images."""
    scores, validation = score(data.scored.labels, predicted, data.classes), None
    if data.validation:
        answers = predict(model, data.validation).argmax(-1) if data.test else predicted
        validation = score(data.validation.labels, answers, data.classes)
    return {
        "model": recipe.model,
        "size": recipe.size,
        "backend": keras.backend.backend(),
        "labels": list(data.classes),
        "training_images": len(data.train),
        "validation_images": len(data.validation or ()),
        "training_seconds": state.seconds,
        "best_epoch": state.best_epoch,
        "split": "test" if data.test else "validation",
        "float_accuracy": scores["accuracy"],
        **scores,
        "validation_accuracy": validation and validation["accuracy"],
        "validation_balanced_accuracy": validation and validation["balanced_accuracy"],
        "history": {name: [row[name] for row in state.history] for name in state.history[-1]},
    }
