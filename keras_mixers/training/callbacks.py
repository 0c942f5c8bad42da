"""Watching the steps of an epoch."""

import logging
import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from keras_mixers.training.schedule import Schedule
from tflite_export.errors import InputError

log = logging.getLogger(__name__)

SHOWN = {
    "val_accuracy": "validation accuracy",
    "val_box_ap": "validation box AP",
    "val_mask_ap": "mask AP",
}


class DivergedError(InputError):
    """The loss or the weights are no longer finite."""


class Divergence(keras.callbacks.Callback):
    """Ends the run at the first loss that is not finite."""

    def __init__(self, epoch: int) -> None:
        super().__init__()
        self.epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        require_finite([logs["loss"]], self.epoch)


def require_finite(values: Iterable[Any], epoch: int) -> None:
    if not all(np.isfinite(value).all() for value in values):
        raise DivergedError(
            f"the loss diverged in epoch {epoch + 1}. Start again in a new folder, "
            "with a lower `learning_rate`"
        )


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

    def announce_epoch(self) -> None:
        row = self.state.history[-1]
        score = "".join(f", {name} {row[key]:.1%}" for key, name in SHOWN.items() if key in row)
        with tqdm.external_write_mode():
            log.info(f"epoch {row['epoch']}: loss {row['loss']:.3f}{score}, {self._time_left()}")

    def _time_left(self) -> str:
        seconds = self.schedule.seconds_left
        return f"{tqdm.format_interval(seconds) if math.isfinite(seconds) else '?'} left"
