"""A model, a recipe and data, through `model.fit`."""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from keras_mixers.data.batches import Batches
from keras_mixers.data.prepared import Prepared
from keras_mixers.distillation import Distiller
from keras_mixers.layers.base import sublayers
from keras_mixers.layers.convolve import wants_xla
from keras_mixers.recipe import Recipe
from keras_mixers.training.callbacks import Checkpoint, Progress
from keras_mixers.training.norms import REFRESH_BATCHES, refresh_statistics
from keras_mixers.training.schedule import Schedule
from keras_mixers.training.state import State
from tflite_export.runner import load_image

log = logging.getLogger(__name__)


def fit(
    model: keras.Model, recipe: Recipe, data: Prepared, checkpoint: Path, started: float
) -> State:
    """Trains or resumes. The model, or its student, ends with its best epoch's weights."""
    students = model.students if isinstance(model, Distiller) else [model]
    compile_for_training(model, recipe)
    state = State.load(checkpoint, model) if checkpoint.exists() else State()
    if state.progress < 1:
        if state.history:
            log.info("Resuming after epoch %d", len(state.history))
        batches = Batches(data, recipe)
        scoring_steps = len(students) * len(data.validation) / batches.size / 3
        schedule = Schedule(recipe, state, batches.steps, scoring_steps, started)
        progress = Progress(schedule)
        with progress.bar:
            model.fit(
                batches.stream(len(state.history)),
                initial_epoch=len(state.history),
                epochs=recipe.epochs or sys.maxsize,
                steps_per_epoch=batches.steps,
                callbacks=[
                    schedule,
                    Checkpoint(students, data.validation, state, checkpoint),
                    progress,
                ],
                shuffle=False,
                verbose=0,
            )
        if schedule.step < batches.steps:
            log.warning("The time ran out within the first epoch. Give it more --minutes")
    students[0].set_weights(state.best_weights)
    refresh_statistics(students[0], _plain_batches(data, recipe))
    return state


def compile_for_training(model: keras.Model, recipe: Recipe) -> None:
    optimizer = keras.optimizers.AdamW(
        recipe.learning_rate, recipe.weight_decay, epsilon=1e-8, global_clipnorm=recipe.clip_norm
    )
    optimizer.exclude_from_weight_decay([w for w in model.trainable_weights if len(w.shape) < 2])
    model.compile(
        optimizer,
        keras.losses.CategoricalCrossentropy(
            from_logits=True, label_smoothing=recipe.label_smoothing
        ),
        metrics=[keras.metrics.CategoricalAccuracy("accuracy")],
        jit_compile=wants_xla(any(map(_is_depthwise, sublayers(model)))),
    )
    model.optimizer.build(model.trainable_variables)


def _is_depthwise(layer: keras.Layer) -> bool:
    kinds = keras.layers.DepthwiseConv2D | keras.layers.SeparableConv2D
    return isinstance(layer, kinds) or getattr(layer, "depthwise", False)


def _plain_batches(data: Prepared, recipe: Recipe) -> Iterator[np.ndarray]:
    """Training images as the model will see photos, without augmentation."""
    order = np.random.default_rng(recipe.seed).permutation(len(data.train))
    chosen = order[: REFRESH_BATCHES * recipe.batch_size]
    for indices in np.array_split(chosen, max(1, len(chosen) // recipe.batch_size)):
        yield np.stack([load_image(data.train[index], data.resize) for index in indices])
