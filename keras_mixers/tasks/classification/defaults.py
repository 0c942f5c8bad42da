"""The settings that the user left open, chosen from the model and the data."""

import math
from typing import Any

import numpy as np

from keras_mixers.data.dataset import Split
from keras_mixers.models.registry import find_variant, with_fields
from keras_mixers.recipe import Recipe, scaled_to
from keras_mixers.tasks.task import photo_side, policy_for

Settings = dict[str, Any]

LARGEST_SIZE = 224
# Unless it starts from ImageNet, a short run is short of steps. This size triples them.
SHORT_MINUTES, SHORT_SIZE = 30, 128
FEWEST_STEPS, EPOCH_STEPS = 300, 25
TEACHERS_SHARE = 1 / 3

FROM_SCRATCH: Settings = {"epochs": 30, "size": 32}
FINE_TUNING: Settings = {"epochs": 10, "size": 128, "learning_rate": 3e-4, "frozen_stages": 2}
# The usual way to fine-tune: from a fitted last layer, with ImageNet's BatchNorm statistics. Fresh
# statistics spoil that fit and round badly to int8. The rate relies on training/centring.py.
GENTLY: Settings = {"learning_rate": 2.5e-4, "epochs": 4}
GENTLY |= {"solve_last_layer": True, "frozen_norms": True, "frozen_depthwise": True}
# Such a run starts close to where it ends. It soon knows a few photos, and needs no hard views.
MOST_GENTLE_PASSES = 40
LIGHT_AUGMENTATION: Settings = {"min_area": 0.6, "jitter": (0.1, 0.1, 0.1, 0.0)}
# With few photos, dim views spoil what a model knew. A gentle run spoils less, but it is short, so
# it needs a larger share of them.
DIM_VIEWS, FEWEST_TO_DIM = 0.1, 1000
GENTLE_DIM_VIEWS, FEWEST_TO_DIM_GENTLY = 0.2, 200
# A second size is compiled again, which only a long run on large images repays.
EARLY_SHARE, EARLY_SCALE, SMALLEST_TO_GROW, FEWEST_TO_GROW = 0.6, 0.7, 192, 1000
# Weights that we trained, in `pretrain` or an earlier run, have more to learn in every layer.
THOROUGHLY: Settings = {"epochs": 12, "learning_rate": 1e-3, "solve_last_layer": True}
# The included ones have seen more photos than a user has, so their first stages are best left.
FROM_INCLUDED: Settings = {"frozen_stages": 2} | LIGHT_AUGMENTATION
MILD_IMBALANCE = 3  # up to this ratio between classes, their own proportions are worth learning


def for_classification(settings: Settings, train: Split) -> Settings:
    """Returns the settings, with values that suit the training images for those left open."""
    asked = Recipe.of(settings)
    chosen, from_scratch = _for_start(asked, settings), asked.from_scratch
    size = max(asked.shape) if "size" in settings else max(chosen["size"], photo_size(train))
    is_short = (asked.minutes or math.inf) <= SHORT_MINUTES
    if is_short and "size" not in settings and not _is_from_imagenet(asked):
        size = min(size, SHORT_SIZE)
    counts = np.unique(train.labels, return_counts=True)[1]
    chosen["balance"] = bool(counts.max() > MILD_IMBALANCE * counts.min())
    chosen["size"] = size
    for_run = _gentle_run if chosen.get("frozen_norms") else _full_run
    chosen |= for_run(chosen, asked, len(train), settings)
    # In deep images a level is a measurement, and a user who turns jitter off needs it kept too.
    if size <= 64 or asked.levels or not asked.jitter[0]:
        chosen.pop("dim", None)
    if size <= 64:
        chosen["min_area"] = 0.6  # a smaller crop of so few pixels often misses the object
    elif from_scratch:
        chosen["learning_rate"] = 5e-4
    if asked.teacher:
        chosen["distill"] = "kd"
    return chosen | settings


def _full_run(chosen: Settings, asked: Recipe, images: int, settings: Settings) -> Settings:
    """Returns the length and the views of a run in which BatchNorm learns."""
    own, epoch_steps = _epoch(_steps(asked, images), settings)
    own["epochs"] = max(chosen["epochs"], math.ceil(FEWEST_STEPS / epoch_steps))
    if images >= FEWEST_TO_DIM:
        own["dim"] = DIM_VIEWS
    return own


def _gentle_run(chosen: Settings, asked: Recipe, images: int, settings: Settings) -> Settings:
    """Returns the length and the views of a run behind frozen BatchNorms."""
    pass_steps = _steps(asked, images)
    own, epoch_steps = _epoch(pass_steps, settings)
    steps = max(chosen["epochs"] * pass_steps, min(FEWEST_STEPS, MOST_GENTLE_PASSES * pass_steps))
    own["epochs"] = math.ceil(steps / epoch_steps)
    if not asked.teacher:
        own |= LIGHT_AUGMENTATION
    if images >= FEWEST_TO_DIM_GENTLY:
        own["dim"] = GENTLE_DIM_VIEWS
    can_grow = chosen["size"] >= SMALLEST_TO_GROW and images >= FEWEST_TO_GROW
    if can_grow and "early_epochs" not in settings:
        own |= _small_at_first(asked, asked.epochs or own["epochs"], chosen["size"])
    return own


def _steps(asked: Recipe, images: int) -> int:
    """Returns the steps that one pass over the images takes."""
    return images // asked.batch_size or 1


def _epoch(pass_steps: int, settings: Settings) -> tuple[Settings, int]:
    """Returns the setting that repeats a small set in an epoch, and the steps of an epoch."""
    if settings.get("epochs"):
        return {}, pass_steps
    # Otherwise scoring and saving would take longer than training.
    return {"fewest_steps": EPOCH_STEPS}, pass_steps * math.ceil(EPOCH_STEPS / pass_steps)


def _small_at_first(asked: Recipe, epochs: int, size: int) -> Settings:
    """Returns the settings for early epochs on smaller images, which take half the time."""
    early = round(EARLY_SHARE * epochs)
    if early < 2 or asked.minutes or asked.early_size or asked.teacher or asked.distill:
        return {}
    return {"early_size": round(EARLY_SCALE * size / 32) * 32, "early_epochs": early}


def _for_start(asked: Recipe, settings: Settings) -> Settings:
    """Returns the defaults that suit the starting weights. Their `size` is the least to use."""
    if asked.from_scratch:
        return dict(FROM_SCRATCH)
    if not _is_from_imagenet(asked):
        least = {"size": 2 * with_fields(asked.model, asked.variant).smallest_size}
        return THOROUGHLY | least | ({} if asked.weights else FROM_INCLUDED)
    is_gentle = "learning_rate" not in settings and settings.get("frozen_stages") != 0
    return FINE_TUNING | (GENTLY if is_gentle else {})


def _is_from_imagenet(recipe: Recipe) -> bool:
    """Tells whether the run starts from weights of a model that was published for ImageNet."""
    checkpoint = find_variant(recipe.model).checkpoint
    return not recipe.from_scratch and checkpoint is not None and not checkpoint.file


def for_teacher(recipe: Recipe) -> Recipe:
    """Returns the recipe for a teacher given by name: the student's augmentation, but briefly."""
    assert recipe.teacher
    pretrained = find_variant(recipe.teacher).checkpoint is not None
    chosen = _for_start(Recipe.of({"model": recipe.teacher, "pretrained": pretrained}), {})
    own = {
        "model": recipe.teacher,
        "pretrained": pretrained,
        "mixed_precision": policy_for(recipe.teacher, recipe.mixed_precision),
        "size": scaled_to(recipe.size, max(*recipe.shape, chosen["size"] * pretrained)),
        "epochs": recipe.epochs and math.ceil(recipe.epochs * TEACHERS_SHARE),
        "minutes": recipe.minutes and recipe.minutes * TEACHERS_SHARE,
    }
    students = {"weights", "variant", "teacher", "distill", "distill_options"}
    students |= {"view_size", "early_size", "early_epochs", *FINE_TUNING, *GENTLY}
    return Recipe.of(chosen | recipe.model_dump(exclude=students) | own)


def photo_size(split: Split) -> int:
    """Returns 224, unless most photos are smaller: enlarging them costs time and adds nothing."""
    return min(LARGEST_SIZE, round(photo_side(split) / 32) * 32)
