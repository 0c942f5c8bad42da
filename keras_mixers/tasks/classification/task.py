"""Training a classifier, alone or with a teacher."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from time import monotonic
from typing import Any

import keras
import numpy as np

from keras_mixers.data.augment import WithMargin
from keras_mixers.data.batches import Batches
from keras_mixers.data.parallel import in_threads
from keras_mixers.models.cost import cost
from keras_mixers.models.description import describe, description_of
from keras_mixers.models.registry import build
from keras_mixers.quantization.fine_tuning import fine_tune
from keras_mixers.recipe import Recipe, Size, shape_of, size_of
from keras_mixers.tasks.classification import exporting, last_layer, teaching
from keras_mixers.tasks.classification.defaults import for_classification, for_teacher
from keras_mixers.tasks.classification.page import page
from keras_mixers.tasks.classification.predictor import Answers, ClassPredictor
from keras_mixers.tasks.classification.scores import balanced_weights
from keras_mixers.tasks.predictor import Predictor
from keras_mixers.tasks.task import Task
from keras_mixers.training.best_epoch import Judge, Weights, refresh_statistics
from keras_mixers.training.centring import Directions, mean_directions
from keras_mixers.training.optimizer import compile_for_training
from keras_mixers.training.run import Run
from keras_mixers.training.state import State
from tflite_export.board.images import Rule, load_image
from tflite_export.board.network import probabilities
from tflite_export.gate.inference import predict
from tflite_export.gate.samples import sample
from tflite_export.sequence import ExportReport

log = logging.getLogger(__name__)

SOLVED_IMAGES, SOLVED_OF_A_CLASS = 1000, 5
RARE_IMAGES, RARE_SHARE = 50, 0.2  # a rare class has fewer, and under this share of the largest


class Classification(Task):
    """The task of giving each image one class."""

    predictor = ClassPredictor
    metric = "val_balanced_accuracy", "balanced accuracy"
    make_batches = Batches
    scripts = ("runner.py",)
    scoring_cost = 1 / 3
    unused_settings = "heads", "detector", "mosaic", "backbone_rate"
    defaults = staticmethod(for_classification)
    export_model = staticmethod(exporting.export_classifier)

    @classmethod
    def assemble(cls, recipe: Recipe, classes: Sequence[str], shape: Any, **start: Any) -> Any:
        own = {"weights": start["weights"], "labels": classes, "crop": recipe.crop}
        model = build(recipe.model, input_shape=shape, **own, **start["variant"])
        description = description_of(model)  # which may have come from a file with another rule
        description.crop, description.levels = recipe.crop, recipe.levels or description.levels
        return model

    @classmethod
    def rules(cls, model: keras.Model, recipe: Recipe) -> tuple[Rule, Rule]:
        resize = describe(model)[1]
        height, width = shape_of(recipe.view_size) if recipe.view_size else resize[:2]
        return resize, WithMargin(height, width, *resize[2:])

    @classmethod
    def labels_of(cls, model: keras.Model, file: str | Path, classes: list[str]) -> list[str]:
        exporting.restore_loss(model, file)
        return describe(model)[0] or exporting.assumed_labels(file, classes)

    @classmethod
    def cost(cls, model: keras.Model) -> dict[str, int]:
        return asdict(cost(model))

    @cached_property
    def teacher(self) -> keras.Model:
        if self.recipe.fits_teacher:
            return self.build(for_teacher(self.recipe), self.data.classes)
        return teaching.load_teacher(str(self.recipe.teacher), self.data.classes)

    def network(self, size: Size) -> keras.Model:
        """Builds the student, wrapped in its distiller if it has one."""
        recipe, classes = self.recipe, self.data.classes
        teacher = self.teacher if recipe.teacher else None
        if recipe.distill == "scd":
            teacher = self.build(recipe.model_copy(update={"seed": recipe.seed + 1}), classes, size)
        student = self.build(recipe, classes, size)
        return teaching.distiller(recipe, student, teacher) if recipe.distill else student

    def learner(self, size: Size) -> keras.Model:
        model = self.network(size)
        loss = keras.losses.CategoricalCrossentropy(True, self.recipe.label_smoothing)
        accuracy = keras.metrics.CategoricalAccuracy("accuracy")
        compile_for_training(model, self.recipe, self.directions, loss=loss, metrics=[accuracy])
        return model

    @cached_property
    def directions(self) -> Directions:
        """The directions that AdamW must keep off if BatchNorm is frozen, at the first weights."""
        if not self.recipe.frozen_norms or self.recipe.optimizer == "muon":
            return []
        images = next(self.plain_batches(partial(load_image, rule=self.data.rule)))
        return mean_directions(self.model, images.astype(np.float32))

    def train(self, run: Run, started: float | None) -> State:
        if self.recipe.fits_teacher:
            log.info("Fitting the teacher, %s", self.recipe.teacher)
            own = for_teacher(self.recipe).model_copy(update={"size": self.recipe.size})
            model = teaching.behind_resizing(self.teacher, own.size)
            teachers_task = Teaching(model, own, self.data, self.devices)
            taught = teachers_task.fit(run.teacher_checkpoint, started)
            self.learner_for.cache_clear()  # it holds a copy of the teacher as it was
            if started and not run.checkpoint.exists():  # its time counts, even from before a kill
                started = min(started, monotonic() - taught.seconds)
        return super().train(run, started)

    def start(self) -> Weights | None:
        """Fits the last layer of a pretrained model to its features."""
        if self.recipe.from_scratch or not self.recipe.solve_last_layer:
            return None
        images, count = self.data.train, SOLVED_OF_A_CLASS * len(self.data.classes)
        # A near-copy left in the fit would give away the image that is left out to judge it.
        firsts = np.unique(np.c_[images.groups, images.labels], True, axis=0)[1]
        chosen = firsts[sample(images.labels[firsts], max(SOLVED_IMAGES, count))]
        plain = in_threads(lambda index: load_image(images[index], self.data.rule), chosen)
        last_layer.solve_last_layer(self.model, plain, images.labels[chosen])
        return self.model.get_weights()

    def judge(self) -> Judge:
        """Returns the judge of epochs, which is stricter if some class is rare.

        Training learns a rare class by heart, which its one or two validation images may hide. An
        epoch must then beat the starting weights by the largest standard error that the balanced
        accuracy can have.
        """
        counts, held_out = np.bincount(self.data.train.labels), self.data.validation
        spread = float(np.linalg.norm(balanced_weights(held_out.labels))) if held_out else 0
        has_rare_class = counts.min() < min(RARE_IMAGES, RARE_SHARE * counts.max())
        judge = replace(super().judge(), noise=lambda score: spread * abs(score - score**2) ** 0.5)
        return replace(judge, margin=judge.noise(0.5)) if has_rare_class else judge

    def validate(self) -> dict[str, float]:
        images = self.data.validation
        assert images
        answers, labels = probabilities(predict(self.model, images)), images.labels
        is_right = answers.argmax(-1) == labels
        losses = -np.log(answers[range(len(labels)), labels] + 1e-12)
        return {
            "val_loss": float(losses.mean()),
            "val_accuracy": float(is_right.mean()),
            "val_balanced_accuracy": float(balanced_weights(labels) @ is_right),
        }

    def refresh(self) -> None:
        refresh_statistics(self.model, self.plain_batches(partial(load_image, rule=self.data.rule)))

    def finish(self) -> None:
        """Readies the model to be saved, and calibrates its scores on the validation images."""
        super().finish()
        if images := self.data.validation:
            logits, evidence = predict(self.model, images), len(np.unique(images.groups))
            last_layer.calibrate(self.model, logits, images.labels, evidence)

    def export(self, path: Path, precision: str, options: Any = None) -> ExportReport:
        repair = partial(fine_tune, batches=Batches(self.data, self.recipe))
        held_out = self.data.validation  # as it is decoded, which spares the gate that work
        options = {"fine_tune": repair, "validation": held_out and (held_out, held_out.labels)}
        return super().export(path, precision, options)

    def page(self, report: dict[str, Any], predictor: Predictor, answers: Answers) -> str:
        return page(report, self.data.scored, *answers)


class Teaching(Classification):
    """Fits a teacher to the student's images, resized to its own size as when it teaches."""

    def network(self, size: Size) -> keras.Model:
        own = size_of(*self.model.layers[-1].input_shape[1:3])
        recipe = self.recipe.model_copy(update={"size": own})
        return teaching.behind_resizing(self.build(recipe, self.data.classes, own), size)


TASK = Classification
