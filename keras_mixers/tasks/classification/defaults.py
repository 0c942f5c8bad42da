"""The settings that the user left open, chosen from the model and the data."""

import math
from typing import Any

import numpy as np

from keras_mixers.data.dataset import Split
from keras_mixers.models.registry import find_variant, with_fields
from keras_mixers.recipe import Recipe, scaled_to
from keras_mixers.tasks.task import photo_side, policy_for

LARGEST_SIZE = 224
# Unless it starts from ImageNet, a short run is short of steps. This size triples them.
SHORT_MINUTES, SHORT_SIZE = 30, 128
FEWEST_STEPS, EPOCH_STEPS = 300, 25
TEACHERS_SHARE = 1 / 3

FROM_SCRATCH: dict[str, Any] = {"epochs": 30, "size": 32}
FINE_TUNING: dict[str, Any] = {"epochs": 10, "size": 128, "learning_rate": 3e-4, "frozen_stages": 2}
# The usual way to fine-tune: from a fitted last layer, with ImageNet's BatchNorm statistics. Fresh
# statistics spoil that fit and round badly to int8. The rate relies on training/centring.py.
GENTLY: dict[str, Any] = {"learning_rate": 2.5e-4, "epochs": 4}
GENTLY |= {"solve_last_layer": True, "frozen_norms": True, "frozen_depthwise": True}
# Such a run starts close to where it ends. It soon knows a few photos, and needs no hard views.
FEWEST_GENTLE_STEPS, MOST_GENTLE_PASSES = 150, 40
LIGHT_AUGMENTATION: dict[str, Any] = {"min_area": 0.6, "jitter": (0.1, 0.1, 0.1, 0.0)}
# Dim views teach a model only if there are many. With few photos they spoil what it knew.
# A gentle run is short, so it needs a larger share of them.
DIM_VIEWS, GENTLE_DIM_VIEWS, FEWEST_TO_DIM = 0.1, 0.2, 1000
# A second size is compiled again, which only a long run on large images repays.
EARLY_SHARE, EARLY_SCALE, SMALLEST_TO_GROW, FEWEST_TO_GROW = 0.6, 0.7, 192, 1000
# Weights that we trained, in `pretrain` or an earlier run, have more to learn in every layer.
THOROUGHLY: dict[str, Any] = {"epochs": 12, "learning_rate": 1e-3, "solve_last_layer": True}
# The included ones have seen more photos than a user has, so their first stages are best left.
FROM_INCLUDED: dict[str, Any] = {"frozen_stages": 2} | LIGHT_AUGMENTATION
MILD_IMBALANCE = 3  # up to this ratio between classes, their own proportions are worth learning


def for_classification(settings: dict[str, Any], train: Split) -> dict[str, Any]:
    """Returns the settings, with values that suit the training images for those left open."""
    asked = Recipe.of(settings)
    chosen, from_scratch = _for_start(asked, settings), asked.from_scratch
    size = max(asked.shape) if "size" in settings else max(chosen["size"], photo_size(train))
    is_short = (asked.minutes or math.inf) <= SHORT_MINUTES
    if is_short and "size" not in settings and not _is_from_imagenet(asked):
        size = min(size, SHORT_SIZE)
    counts = np.unique(train.labels, return_counts=True)[1]
    chosen["balance"] = bool(counts.max() > MILD_IMBALANCE * counts.min())
    chosen |= {"size": size} | _length(chosen, len(train) // asked.batch_size or 1, settings)
    if chosen.get("frozen_norms") and not asked.teacher:
        chosen |= LIGHT_AUGMENTATION
    # In deep images a level is a measurement, and a user who turns jitter off needs it kept too.
    if size > 64 and len(train) >= FEWEST_TO_DIM and not asked.levels and asked.jitter[0]:
        chosen["dim"] = GENTLE_DIM_VIEWS if chosen.get("frozen_norms") else DIM_VIEWS
    if chosen.get("frozen_norms") and size >= SMALLEST_TO_GROW and len(train) >= FEWEST_TO_GROW:
        epochs = 0 if "early_epochs" in settings else asked.epochs or chosen["epochs"]
        chosen |= _small_at_first(asked, epochs, size)
    if size <= 64:
        chosen["min_area"] = 0.6  # a smaller crop of so few pixels often misses the object
    elif from_scratch:
        chosen["learning_rate"] = 5e-4
    if asked.teacher:
        chosen["distill"] = "kd"
    return chosen | settings


def _length(chosen: dict[str, Any], pass_steps: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the number of epochs, given the steps that one pass over the images takes."""
    # A small set is repeated in an epoch, or scoring and saving would take longer than training.
    repeating = {} if settings.get("epochs") else {"fewest_steps": EPOCH_STEPS}
    epoch_steps = pass_steps * math.ceil(repeating.get("fewest_steps", 1) / pass_steps)
    if chosen.get("frozen_norms"):
        fewest = min(FEWEST_GENTLE_STEPS, MOST_GENTLE_PASSES * pass_steps)
        steps = max(chosen["epochs"] * pass_steps, fewest)
    else:
        steps = max(chosen["epochs"] * epoch_steps, FEWEST_STEPS)
    return repeating | {"epochs": math.ceil(steps / epoch_steps)}


def _small_at_first(asked: Recipe, epochs: int, size: int) -> dict[str, Any]:
    """Returns the settings for early epochs on smaller images, which take half the time."""
    early = round(EARLY_SHARE * epochs)
    if early < 2 or asked.minutes or asked.early_size or asked.teacher or asked.distill:
        return {}
    return {"early_size": round(EARLY_SCALE * size / 32) * 32, "early_epochs": early}


def _for_start(asked: Recipe, settings: dict[str, Any]) -> dict[str, Any]:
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
