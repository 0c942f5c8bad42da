"""One model's training, with its teacher's before it."""

import logging
from functools import lru_cache, partial
from time import monotonic

import keras

from keras_mixers.data.dataset import Dataset
from keras_mixers.detection.task import Detection
from keras_mixers.recipe import Recipe
from keras_mixers.training.classification import Classification
from keras_mixers.training.devices import Devices
from keras_mixers.training.fit import fit
from keras_mixers.training.learners import build_learner
from keras_mixers.training.run import Run
from keras_mixers.training.state import State
from keras_mixers.training.teachers import find_teacher, fit_teacher

log = logging.getLogger(__name__)


class Lesson:
    """Making one builds the networks and reads every image, so bad input shows before any write."""

    def __init__(
        self, model: keras.Model, recipe: Recipe, dataset: Dataset, devices: Devices
    ) -> None:
        self.model, self.recipe, self.devices = model, recipe, devices
        self.teacher = find_teacher(recipe, dataset.classes)
        build = partial(build_learner, recipe, dataset.classes, self.teacher)
        self.learner_for = lru_cache(1)(build)
        with devices.scope():
            self.learner_for(recipe.size_in(0))
        with devices.together():
            self.task = (Detection if recipe.heads else Classification).read(model, recipe, dataset)
        self.data = self.task.data
        devices.check(min(recipe.batch_size, len(self.data.train)), recipe.accumulate)

    def give(self, run: Run, started: float | None) -> State:
        """Trains or resumes, with checkpoints in the run's folder."""
        recipe, data, devices = self.recipe, self.data, self.devices
        if recipe.fits_teacher:
            taught = fit_teacher(
                self.teacher, recipe, data, run.teacher_checkpoint, started, devices
            )
            self.learner_for.cache_clear()  # it holds a copy of the teacher as it was
            if started and not run.checkpoint.exists():  # its time counts, even from before a kill
                started = min(started, monotonic() - taught.seconds)
        start = "scratch" if recipe.from_scratch else "pretrained weights"
        kind = "Mask R-CNN on " if recipe.heads else ""
        where = f"{devices.count} devices with " if devices.count > 1 else ""
        log.info(
            f"Training {kind}{recipe.model} from {start} at {recipe.size} px "
            f"on {where}{keras.backend.backend()}: {len(data.classes)} classes, "
            f"{len(data.train)} training and {len(data.validation or ())} validation images"
        )
        state = fit(self.task, self.learner_for, run.checkpoint, started, devices)
        self.model.trainable = True
        return state
