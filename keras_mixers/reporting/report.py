"""Scores a finished run's two models, and writes report.json and report.html."""

from dataclasses import asdict
from typing import Any

import keras

from keras_mixers.analysis import cost
from keras_mixers.data.prepared import Prepared
from keras_mixers.recipe import Recipe
from keras_mixers.reporting.page import render_page
from keras_mixers.scoring import Predictor, score
from keras_mixers.training.run import Run, write_json
from keras_mixers.training.state import State
from tflite_export.files import replacing
from tflite_export.inference import predict


def write_report(
    run: Run,
    recipe: Recipe,
    data: Prepared,
    model: keras.Model,
    state: State,
    exported: dict[str, Any],
) -> None:
    """The scores are on the test split if there is one. By now it can choose nothing."""
    images = data.test or data.validation
    scores = Predictor(run.tflite_file).scores(images)
    float_score = score(images.labels, predict(model, images).argmax(-1), data.classes)
    report = {
        "model": recipe.model,
        "size": recipe.size,
        "backend": keras.backend.backend(),
        "labels": list(data.classes),
        **asdict(cost(model)),
        "training_images": len(data.train),
        "validation_images": len(data.validation),
        "training_seconds": state.seconds,
        "best_epoch": state.best_epoch,
        "split": "test" if data.test else "validation",
        "float_accuracy": float_score["accuracy"],
        **score(images.labels, scores.argmax(-1), data.classes),
        "export": exported | {"file": run.tflite_file.name},
        "history": {name: [row[name] for row in state.history] for name in state.history[-1]},
    }
    with replacing(run.html_file) as draft:
        draft.write_text(render_page(report, images, scores), "utf-8", "replace")
    write_json(run.report_file, report)
