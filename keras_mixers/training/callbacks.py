"""What happens between epochs: scoring, saving and telling the user."""

import logging
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from keras_mixers.data.prepared import Decoded
from keras_mixers.training.schedule import Schedule
from keras_mixers.training.state import State
from tflite_export.errors import InputError
from tflite_export.inference import predict
from tflite_export.runner import probabilities

log = logging.getLogger(__name__)


class Checkpoint(keras.callbacks.Callback):
    """Scores the students after each epoch, keeps the best weights, and saves the state."""

    def __init__(
        self, students: list[keras.Model], validation: Decoded, state: State, path: Path
    ) -> None:
        super().__init__()
        self.students, self.validation, self.state, self.path = students, validation, state, path

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise InputError(
                f"the loss diverged in epoch {len(self.state.history) + 1}. Lower `learning_rate`"
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state, labels = self.state, self.validation.labels
        answers = [(probabilities(predict(s, self.validation)), s) for s in self.students]
        scores, student = max(answers, key=lambda answer: (answer[0].argmax(-1) == labels).sum())
        row = {name: float(value) for name, value in logs.items()} | {
            "val_loss": float(-np.log(scores[range(len(labels)), labels] + 1e-12).mean()),
            "val_accuracy": float((scores.argmax(-1) == labels).mean()),
            "epoch": epoch + 1,
            "seconds": state.seconds,
        }
        state.history.append(row)
        if row["val_accuracy"] >= max(earlier["val_accuracy"] for earlier in state.history):
            state.best_epoch, state.best_weights = epoch + 1, student.get_weights()
        state.save(self.path, self.model)


class Progress(keras.callbacks.Callback):
    """A bar with the time left on a terminal, and a line for each epoch anywhere."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self.schedule, self.state = schedule, schedule.state
        hidden = None if log.isEnabledFor(logging.INFO) else True
        layout = "{percentage:3.0f}%|{bar:30}| {desc}"
        self.bar = tqdm(desc="compiling", total=1, bar_format=layout, leave=False, disable=hidden)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.bar.set_description_str(f"loss {logs['loss']:.3f}, {self._time_left()}", refresh=False)
        self.bar.update(self.state.progress - self.bar.n)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        line = "epoch {epoch}: loss {loss:.3f}, validation accuracy {val_accuracy:.1%}"
        with tqdm.external_write_mode():
            log.info("%s, %s", line.format(**self.state.history[-1]), self._time_left())

    def _time_left(self) -> str:
        seconds = self.schedule.seconds_left
        return f"{tqdm.format_interval(seconds) if math.isfinite(seconds) else '?'} left"
