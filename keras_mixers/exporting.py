"""`fuse`, then `tflite_export.convert`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixers.data.dataset import listed
from keras_mixers.data.scenes import require_kind
from keras_mixers.data.sources import open_data
from keras_mixers.detection.exporting import export_detector
from keras_mixers.detection.mask_rcnn import MaskRCNN
from keras_mixers.fusion import fuse
from keras_mixers.models.description import describe, load_model
from tflite_export.conversion import convert
from tflite_export.errors import InputError

log = logging.getLogger(__name__)

# In 8 bits, a dim photo's variance rounds to nothing.
KEEP_FLOAT = ("group_norm", "layer_norm")
GATE_IMAGES = 1000


def export(
    model: keras.Model,
    path: str | Path,
    precision: str | None = None,
    calibration: Sequence[Any] | np.ndarray | None = None,
    validation: tuple[Any, Any] | None = None,
    labels: Sequence[str] | None = None,
    verify: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Fuses and converts a model, and checks the file against the unfused one.

    The arguments are `convert`'s. Labels and the resize rule default to the model's own.
    For Mask R-CNN, `validation` holds images and their `Scene`s.
    """
    options["keep_float"] = [*KEEP_FLOAT, *options.get("keep_float", ())]
    if isinstance(model, MaskRCNN):
        return export_detector(
            model, Path(path), precision, calibration, validation, verify, **options
        )
    own_labels, resize = describe(model)
    options = {"crop": resize.crop, "resample": resize.resample, "reference": model} | options
    labels = own_labels if labels is None else labels
    return convert(fuse(model), path, precision, calibration, validation, labels, verify, **options)


def export_file(
    file: str | Path, data: str | Path, path: str | Path, precision: str | None
) -> dict[str, Any]:
    """Exports a .keras file, with training and validation images from `data`, never test ones."""
    dataset, model = open_data(data), load_model(file)
    if "train" not in dataset.splits:
        raise InputError(f"{data}: calibration needs a train split")
    require_kind(dataset, isinstance(model, MaskRCNN), file)
    if isinstance(model, MaskRCNN):
        labels = list(model.labels)
    else:
        labels = describe(model)[0] or _assumed_labels(file, dataset.classes)
    train = dataset.matched("train", labels)
    if "validation" in dataset.splits:
        held_out = dataset.matched("validation", labels)
    else:
        # The model may have trained on these. That raises both sides of the paired test alike.
        held_out = train.take(np.random.default_rng(0).permutation(len(train))[:GATE_IMAGES])
    return export(
        model, path, precision, train.sources, (held_out.sources, held_out.labels), labels
    )


def _assumed_labels(file: str | Path, classes: list[str]) -> list[str]:
    """For a model from elsewhere: the folders' order, if there is only one way to sort them."""
    if classes != sorted(classes):
        raise InputError(
            f"{file} has no class names, and the folders sort differently as text and as numbers. "
            "Export it from Python, with `labels`"
        )
    log.warning("%s has no class names. Assuming this order: %s", file, listed(classes))
    return classes
