"""After each epoch: scoring it, and choosing the weights to keep."""

import keras
import numpy as np

from keras_mixers.distillation import Distiller
from keras_mixers.training.state import State
from keras_mixers.training.task import Task


def judge_epoch(state: State, row: dict[str, float], learner: keras.Model, task: Task) -> None:
    """Adds the epoch to the history. The task's model is scored with each student's weights."""
    students = learner.ranked(row) if isinstance(learner, Distiller) else [learner]
    metric = f"val_{task.metric}"
    if task.data.validation:
        trials = (_scored(task, student.get_weights()) for student in students)
        scores, weights = max(trials, key=lambda trial: trial[0][metric])
        row = row | scores
    else:
        weights = students[0].get_weights()
    state.history.append(row | {"epoch": len(state.history) + 1, "seconds": state.seconds})
    so_far = [earlier.get(metric, 0) for earlier in state.history]
    if task.recipe.keep == "last" or so_far[-1] == max(so_far):
        state.best_epoch, state.best_weights = len(state.history), weights


def _scored(task: Task, weights: list[np.ndarray]) -> tuple[dict[str, float], list[np.ndarray]]:
    task.model.set_weights(weights)
    return task.validate(), weights
