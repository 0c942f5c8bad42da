"""A folder of class folders, with or without split folders above them."""

import logging
import re
import unicodedata
from pathlib import Path

import numpy as np

from keras_mixers.data.dataset import Dataset, Split, listed
from tflite_export.errors import InputError
from tflite_export.runner import find_images, is_hidden, is_image

log = logging.getLogger(__name__)

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def read_folders(root: Path) -> Dataset:
    if not root.is_dir():
        raise InputError(f"{root}: {'not a folder' if root.exists() else 'no such folder'}")
    found = {split: _images_by_class(folder) for split, folder in _split_folders(root).items()}
    if not any(found.values()):
        raise InputError(
            f"{root}: no class folders with images. Expected {root / 'CLASS' / 'photo.jpg'}"
        )
    return from_files(str(root), found)


def from_files(name: str, found: dict[str, dict[str, list[str]]]) -> Dataset:
    """From each split's files for each class."""
    classes = sorted({label for images in found.values() for label in images}, key=_natural_order)
    splits = {}
    for split, images in found.items():
        files = [images.get(label, []) for label in classes]
        labels = np.repeat(range(len(classes)), [len(paths) for paths in files])
        if len(labels):
            splits[split] = Split([path for paths in files for path in paths], labels)
    return Dataset(name, classes, splits)


def has_train_folder(root: Path) -> bool:
    folders = _subfolders(root) if root.is_dir() else []
    return any(SPLITS.get(f.name.lower()) == "train" and _subfolders(f) for f in folders)


def _split_folders(root: Path) -> dict[str, Path]:
    """A folder named `train` is a split if it holds folders. If it holds images, it is a class."""
    folders = _subfolders(root)
    splits: dict[str, Path] = {}
    for folder in folders:
        split = SPLITS.get(folder.name.lower())
        if split and _subfolders(folder) and splits.setdefault(split, folder) != folder:
            raise InputError(
                f"{root}: {splits[split].name} and {folder.name} are both the {split} split"
            )
    others = [folder.name for folder in folders if folder not in splits.values()]
    if splits and others:
        if len(splits) == 1 and len(others) > 1 and _holds_images(*splits.values()):
            return {"train": root}
        log.warning("%s: ignoring %s, beside the split folders", root, listed(others))
    return splits or {"train": root}


def _images_by_class(folder: Path) -> dict[str, list[str]]:
    images: dict[str, list[str]] = {}
    for subfolder in _subfolders(folder):
        if files := find_images(subfolder):
            # macOS stores accents decomposed, and other systems do not.
            images.setdefault(unicodedata.normalize("NFC", subfolder.name), []).extend(files)
        else:
            log.warning("%s: ignoring this folder, which has no images", subfolder)
    if images and _holds_images(folder):
        log.warning("%s: ignoring the images that are not in a class folder", folder)
    return images


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name) and path.is_dir())


def _holds_images(folder: Path) -> bool:
    return any(is_image(path.name) for path in folder.iterdir())


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """2 comes before 10."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
