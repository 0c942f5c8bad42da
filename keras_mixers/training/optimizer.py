"""Compiling a model for training, with the optimiser that its recipe asks for."""

from typing import Any

import keras

from keras_mixers.layers.backends.hardware import wants_xla
from keras_mixers.recipe import Recipe
from keras_mixers.training.adamw import AdamW
from keras_mixers.training.centring import CentredAdamW, Directions
from keras_mixers.training.muon import Muon


def compile_for_training(
    model: keras.Model, recipe: Recipe, directions: Directions | None = None, **judges: Any
) -> None:
    """Compiles the model, and builds its optimiser. `judges` are the `loss` and `metrics`.

    `directions` come from `mean_directions`, for the model or each of its students.
    """
    optimizer = _optimizer(model, recipe, directions or [])
    optimizer.exclude_from_weight_decay([w for w in model.trainable_weights if len(w.shape) < 2])
    model.compile(optimizer, **judges, jit_compile=suits_xla(model))
    model.optimizer.build(model.trainable_variables)


def _optimizer(model: keras.Model, recipe: Recipe, directions: Directions) -> keras.Optimizer:
    settings = {
        "learning_rate": recipe.learning_rate,
        "weight_decay": recipe.weight_decay,
        "epsilon": 1e-8,
        "global_clipnorm": recipe.clip_norm,
        "gradient_accumulation_steps": recipe.accumulate if recipe.accumulate > 1 else None,
    }
    students = getattr(model, "students", [model])  # without a distiller's adapters
    if recipe.optimizer == "muon":
        hidden = [w for student in students for w in student.weights if "logits/" not in w.path]
        dtype = "bfloat16" if recipe.mixed_precision == "mixed_bfloat16" else "float32"
        return Muon(hidden, dtype, **settings)
    if recipe.backbone_rate == 1 and not directions:
        return AdamW(**settings)  # which on torch updates all the weights at once
    optimizer = CentredAdamW(**settings)
    places = {id(weight): place for place, weight in enumerate(model.trainable_variables)}
    slowed = model.backbone().trainable_weights if recipe.backbone_rate != 1 else []
    optimizer.shares = {places[id(weight)]: recipe.backbone_rate for weight in slowed}
    optimizer.directions = {
        places[id(weight)]: direction
        for student in students
        for weight, direction in zip(student.trainable_weights, directions, strict=bool(directions))
        if direction is not None
    }
    return optimizer


def suits_xla(model: keras.Model) -> bool:
    """Tells whether to compile with XLA, which cannot span several of TensorFlow's replicas."""
    strategy = getattr(model, "distribute_strategy", None)
    return wants_xla() and not (strategy and strategy.num_replicas_in_sync > 1)
