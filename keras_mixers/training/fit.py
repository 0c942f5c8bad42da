"""A model, a recipe and data, through `model.fit`, one epoch at a time."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixers.data.batches import Batch, Batches
from keras_mixers.data.prepared import Prepared
from keras_mixers.recipe import Recipe
from keras_mixers.training.callbacks import Divergence, Progress
from keras_mixers.training.devices import Devices
from keras_mixers.training.keeping import judge_epoch
from keras_mixers.training.learners import compile_for_training
from keras_mixers.training.norms import REFRESH_BATCHES, refresh_statistics
from keras_mixers.training.schedule import Schedule
from keras_mixers.training.state import State
from tflite_export.runner import load_image

log = logging.getLogger(__name__)


def fit(
    model: keras.Model,
    learner_for: Callable[[int], keras.Model],
    recipe: Recipe,
    data: Prepared,
    checkpoint: Path,
    started: float,
    devices: Devices = Devices(),  # noqa: B008 (it is frozen)
) -> State:
    """Trains or resumes. `model` ends with the kept epoch's weights.

    `learner_for(size)` makes what is trained, on all the devices. `model` stays on one, and scores.
    """
    state = State.load(checkpoint) if checkpoint.exists() else State()
    if state.history and state.progress < 1:
        log.info("Resuming after epoch %d", len(state.history))
    batches = Batches(data, recipe, devices.index, devices.processes)
    copies = 2 if recipe.distill == "scd" else 1
    scoring_steps = copies * len(data.validation or ()) / batches.size / 3
    schedule = Schedule(recipe, state, batches.steps, scoring_steps, started, devices)
    progress, size = Progress(schedule), None
    with progress.bar:
        while state.progress < 1:
            epoch = len(state.history)
            with devices.scope():
                if size != (size := recipe.size_in(epoch)):
                    learner = learner_for(size)
                    compile_for_training(learner, recipe)
                    state.restore(learner, checkpoint)
                logs = learner.fit(
                    _feed(partial(batches.epoch, epoch)),
                    steps_per_epoch=batches.steps,
                    callbacks=[schedule, Divergence(epoch), progress],
                    shuffle=False,
                    verbose=0,
                ).history
            row = {name: float(value) for name, (value,) in logs.items()}
            judge_epoch(state, row, learner, model, data.validation, recipe.keep)
            state.capture(learner)
            with devices.together():
                if devices.is_writer:
                    state.save(checkpoint)
            progress.announce_epoch()
    if schedule.step < batches.steps:
        log.warning("The time ran out within the first epoch. Give it more --minutes")
    model.set_weights(state.best_weights)
    refresh_statistics(model, plain_batches(data, recipe))
    return state


def plain_batches(data: Prepared, recipe: Recipe) -> Iterator[np.ndarray]:
    """Training images as the model will see photos, without augmentation."""
    order = np.random.default_rng(recipe.seed).permutation(len(data.train))
    chosen = order[: REFRESH_BATCHES * recipe.batch_size]
    for indices in np.array_split(chosen, max(1, len(chosen) // recipe.batch_size)):
        yield np.stack([load_image(data.train[index], data.resize) for index in indices])


def _feed(epoch: Callable[[], Iterator[Batch]]) -> Any:
    """`fit`'s input. TensorFlow's own wrapper for a generator has two faults.

    A strategy reads ahead and starts again, which loses batches, and its tuner is slow to stop.
    """
    if keras.backend.backend() != "tensorflow":
        return epoch()
    import tensorflow as tf

    signature = tuple(tf.TensorSpec(array.shape, array.dtype) for array in next(epoch()))
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=signature)
    return dataset.prefetch(2).with_options(options)
