"""What report.json says of any trained model."""

from typing import Any

import keras
import numpy as np

from keras_mixers.data.prepared import Prepared
from keras_mixers.recipe import Recipe
from keras_mixers.scoring import score
from keras_mixers.training.state import State
from tflite_export.inference import predict


def run_facts(recipe: Recipe, data: Prepared, state: State) -> dict[str, Any]:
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
        "caveats": _caveats(recipe, data),
        "history": {name: [row[name] for row in state.history] for name in state.history[-1]},
    }


def _caveats(recipe: Recipe, data: Prepared) -> list[str]:
    if data.scored.split.is_from_imagenet and (recipe.pretrained or recipe.teacher):
        return [
            "These photos are ImageNet's. Weights or a teacher that were trained on ImageNet may "
            "have seen the scored ones, which raises the score."
        ]
    return []


def training_report(
    recipe: Recipe, data: Prepared, model: keras.Model, state: State, predicted: np.ndarray
) -> dict[str, Any]:
    """What holds for any classifier, given its classes for the scored images."""
    scores, validation = score(data.scored.labels, predicted, data.classes), None
    if data.validation:
        answers = predict(model, data.validation).argmax(-1) if data.test else predicted
        validation = score(data.validation.labels, answers, data.classes)
    return run_facts(recipe, data, state) | {
        "float_accuracy": scores["accuracy"],
        **scores,
        "validation_accuracy": validation and validation["accuracy"],
        "validation_balanced_accuracy": validation and validation["balanced_accuracy"],
    }
