"""After each epoch: scoring it, and choosing the weights to keep."""

import keras
import numpy as np

from keras_mixers.data.prepared import Decoded
from keras_mixers.distillation import Distiller
from keras_mixers.training.state import State
from tflite_export.inference import predict
from tflite_export.runner import probabilities


def judge_epoch(
    state: State,
    row: dict[str, float],
    learner: keras.Model,
    model: keras.Model,
    validation: Decoded | None,
    keep: str,
) -> None:
    """Adds the epoch to the history. `model` is scored with each student's weights in turn."""
    students = learner.ranked(row) if isinstance(learner, Distiller) else [learner]
    if validation:
        trials = (_scored(model, student.get_weights(), validation) for student in students)
        scores, weights = max(trials, key=lambda trial: trial[0]["val_accuracy"])
        row = row | scores
    else:
        weights = students[0].get_weights()
    state.history.append(row | {"epoch": len(state.history) + 1, "seconds": state.seconds})
    accuracies = [earlier.get("val_accuracy", 0) for earlier in state.history]
    if keep == "last" or accuracies[-1] == max(accuracies):
        state.best_epoch, state.best_weights = len(state.history), weights


def _scored(
    model: keras.Model, weights: list[np.ndarray], images: Decoded
) -> tuple[dict[str, float], list[np.ndarray]]:
    model.set_weights(weights)
    answers, labels = probabilities(predict(model, images)), images.labels
    scores = {
        "val_loss": float(-np.log(answers[range(len(labels)), labels] + 1e-12).mean()),
        "val_accuracy": float((answers.argmax(-1) == labels).mean()),
    }
    return scores, weights
