"""A data set made ready for training: checked, decoded and split."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keras_mixers.data.cache import Cache
from keras_mixers.data.dataset import Dataset, Split, listed
from keras_mixers.data.scenes import SceneSet
from keras_mixers.data.splitting import stratified_split
from tflite_export.detector import Rules
from tflite_export.errors import InputError
from tflite_export.runner import Resize

log = logging.getLogger(__name__)

MAX_VALIDATION_IMAGES = 5000


@dataclass(frozen=True)
class Decoded:
    """A split and its pixels, which are rows of a cache."""

    split: Split
    cache: Cache
    rows: np.ndarray

    @classmethod
    def of(cls, split: Split, resize: Resize | Rules, training: bool = False) -> "Decoded":
        return cls(split, Cache(split.sources, resize, training), np.arange(len(split)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.cache[self.rows[index]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.cache[row] for row in self.rows)

    @property
    def labels(self) -> np.ndarray:
        return self.split.labels

    @property
    def digests(self) -> list[bytes]:
        return [self.cache.digests[row] for row in self.rows]

    def take(self, indices: np.ndarray) -> "Decoded":
        return Decoded(self.split.take(indices), self.cache, self.rows[indices])


@dataclass(frozen=True)
class Prepared:
    classes: Sequence[str]
    resize: Resize | Rules
    train: Decoded
    validation: Decoded | None
    test: Decoded | None

    @property
    def scored(self) -> Decoded:
        images = self.test or self.validation
        assert images
        return images


def check_trainable(dataset: Dataset, validation_fraction: float) -> None:
    if "train" not in dataset.splits:
        raise InputError(
            f"{dataset.name}: there is a {' and a '.join(dataset.splits)} split but no train"
        )
    if not validation_fraction and len(dataset.splits) == 1:
        raise InputError(
            f"{dataset.name}: with a `validation_fraction` of 0, scoring needs a test split"
        )
    dataset.check_files()
    if isinstance(dataset, SceneSet):  # whose files often list categories that are never used
        return
    if len(dataset.classes) < 2:
        raise InputError(
            f"{dataset.name}: only one class, {dataset.classes[0]!r}. "
            "Training needs a folder for each of two classes or more"
        )
    trained = dataset.splits["train"].present
    if missing := [name for index, name in enumerate(dataset.classes) if index not in trained]:
        raise InputError(f"{dataset.name}: the train split has no images of {listed(missing)}")


def prepare(
    dataset: Dataset, resize: Resize | Rules, validation_fraction: float, seed: int
) -> Prepared:
    """If there is no validation split, one is held out, with identical images on one side."""
    parts = {
        name: Decoded.of(split, resize, name == "train") for name, split in dataset.splits.items()
    }
    _report_leaks(parts)
    train = parts["train"]
    _report_conflicts(train)
    if "validation" not in parts and not validation_fraction:
        return Prepared(dataset.classes, resize, train, None, parts["test"])
    if "validation" not in parts:
        fraction = min(validation_fraction, MAX_VALIDATION_IMAGES / len(train))
        kept, held = stratified_split(train.split.strata, fraction, seed, train.digests)
        if not len(held):
            raise InputError(f"{dataset.name}: validation needs a class with two different images")
        parts["validation"], train = Decoded.of(train.split.take(held), resize), train.take(kept)
    trained, validated = train.split.present, parts["validation"].split.present
    if not trained:
        raise InputError(f"{dataset.name}: the training images have no objects")
    if rare := [dataset.classes[index] for index in sorted(trained - validated)]:
        log.warning("no validation images, so no validation score, for: %s", listed(rare))
    if unseen := [dataset.classes[index] for index in sorted(validated - trained)]:
        log.warning("no training images for: %s", listed(unseen))
    return Prepared(dataset.classes, resize, train, parts["validation"], parts.get("test"))


def _report_leaks(parts: dict[str, Decoded]) -> None:
    trained = set(parts["train"].digests)
    for name in sorted(parts.keys() - {"train"}):
        pairs = zip(parts[name].split.sources, parts[name].digests, strict=True)
        if leaks := [source for source, digest in pairs if digest in trained]:
            log.warning(
                "%d %s images are also training images: %s", len(leaks), name, _files(leaks)
            )


def _report_conflicts(images: Decoded) -> None:
    first: dict[bytes, int] = {}
    labels, sources = images.split.strata, images.split.sources
    pairs = ((first.setdefault(digest, row), row) for row, digest in enumerate(images.digests))
    if twice := [_files([sources[a], sources[b]]) for a, b in pairs if labels[a] != labels[b]]:
        log.warning("%d training images are in two classes: %s", len(twice), listed(twice, "; ", 3))


def _files(sources: Sequence[object]) -> str:
    return listed([source if isinstance(source, str) else "an array" for source in sources], most=3)
