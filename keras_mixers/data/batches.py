"""Augmented training batches. Each is a function of (seed, epoch, step) alone."""

from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy.random import Generator

from keras_mixers.data import augment
from keras_mixers.data.parallel import in_threads
from keras_mixers.data.prepared import Prepared
from keras_mixers.data.randaugment import randaugment
from keras_mixers.recipe import Recipe

Batch = tuple[np.ndarray, np.ndarray]


class Batches:
    """uint8 images and rows of class probabilities. One size, so the model compiles once."""

    def __init__(self, data: Prepared, recipe: Recipe) -> None:
        self.images, self.classes, self.recipe = data.train, len(data.classes), recipe
        self.size = min(recipe.batch_size, len(self.images))
        self.steps = len(self.images) // self.size

    def stream(self, first_epoch: int = 0) -> Iterator[Batch]:
        """Epoch after epoch, without end."""
        plans = (plan for epoch in count(first_epoch) for plan in self._plan(epoch))
        return in_threads(lambda plan: self._batch(*plan), plans)

    def _plan(self, epoch: int) -> Iterator[tuple[np.ndarray, Generator]]:
        random = np.random.default_rng([self.recipe.seed, epoch])
        order = random.permutation(len(self.images))[: self.steps * self.size]
        return zip(order.reshape(self.steps, -1), random.spawn(self.steps), strict=True)

    def _batch(self, indices: np.ndarray, random: Generator) -> Batch:
        images = np.stack([self._augment(self.images[index], random) for index in indices])
        targets = np.zeros((len(indices), self.classes), np.float32)
        targets[range(len(indices)), self.images.labels[indices]] = 1
        share = self._mix(images, random)
        return images, share * targets + (1 - share) * targets[::-1]

    def _augment(self, image: np.ndarray, random: Generator) -> np.ndarray:
        recipe = self.recipe
        image = augment.resized_crop(image, recipe.size, recipe.min_area, random)
        if recipe.flip and random.random() < 0.5:
            image = augment.flip(image)
        if recipe.randaugment:
            image = randaugment(image, recipe.randaugment_ops, recipe.randaugment, random)
        return augment.jitter(image, recipe.jitter, random) if any(recipe.jitter) else image

    def _mix(self, images: np.ndarray, random: Generator) -> float:
        mixup, cutmix = self.recipe.mixup, self.recipe.cutmix
        if cutmix and (not mixup or random.random() < 0.5):
            return augment.cutmix(images, random.beta(cutmix, cutmix), random)
        return augment.mixup(images, random.beta(mixup, mixup)) if mixup else 1.0
