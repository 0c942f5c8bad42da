"""A run's task when each image has one class."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_mixers.analysis import cost
from keras_mixers.data.batches import Batches
from keras_mixers.data.dataset import Dataset
from keras_mixers.data.prepared import prepare
from keras_mixers.exporting import export
from keras_mixers.models.description import describe
from keras_mixers.quantization.fine_tuning import fine_tune
from keras_mixers.recipe import Recipe
from keras_mixers.reporting.page import render_page
from keras_mixers.reporting.report import training_report
from keras_mixers.scoring import Predictor, score
from keras_mixers.training.norms import refresh_statistics
from keras_mixers.training.state import State
from keras_mixers.training.task import Task
from tflite_export import runner
from tflite_export.inference import predict
from tflite_export.runner import Classifier, Resize, load_image, probabilities


class Classification(Task):
    metric = "accuracy"
    make_batches = Batches
    scripts = (runner,)
    scoring_cost = 1 / 3

    @classmethod
    def read(cls, model: keras.Model, recipe: Recipe, dataset: Dataset) -> Self:
        data = prepare(dataset, describe(model)[1], recipe.validation_fraction, recipe.seed)
        return cls(model, recipe, data)

    def validate(self) -> dict[str, float]:
        images = self.data.validation
        assert images
        answers, labels = probabilities(predict(self.model, images)), images.labels
        return {
            "val_loss": float(-np.log(answers[range(len(labels)), labels] + 1e-12).mean()),
            "val_accuracy": float((answers.argmax(-1) == labels).mean()),
        }

    def refresh(self) -> None:
        refresh_statistics(self.model, self.plain_batches())

    def plain_batches(self) -> Iterator[np.ndarray]:
        """Training images as the model will see photos, without augmentation."""
        images, resize = self.data.train, self.data.resize
        assert isinstance(resize, Resize)
        for indices in self.plain_indices():
            yield np.stack([load_image(images[index], resize) for index in indices])

    def export(self, path: Path) -> dict[str, Any]:
        data = self.data
        validation = (data.validation, data.validation.labels) if data.validation else None
        tune = partial(fine_tune, batches=Batches(data, self.recipe))
        calibration, precision = data.train.split.sources, self.recipe.precision
        return export(self.model, path, precision, calibration, validation, fine_tune=tune)

    def report(self, state: State, file: Path | None) -> dict[str, Any]:
        data, floats = self.data, Predictor(self.model).answers(self.data.scored)
        self.answers = Predictor(Classifier(file)).answers(data.scored) if file else floats
        return training_report(self.recipe, data, self.model, state, floats[0]) | {
            **asdict(cost(self.model)),
            **score(data.scored.labels, self.answers[0], data.classes),
        }

    def page(self, report: dict[str, Any]) -> str:
        return render_page(report, self.data.scored, *self.answers)
