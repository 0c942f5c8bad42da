"""Predictions and scores from a saved model of either kind."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixers.data.dataset import Split
from keras_mixers.data.parallel import in_threads
from keras_mixers.data.scenes import require_kind
from keras_mixers.data.sources import open_data
from keras_mixers.detection import scores as coco
from keras_mixers.detection.finding import KerasFinder, find_all
from keras_mixers.runtime import load_keras
from tflite_export.detector import Detector, Finder, scaled
from tflite_export.errors import InputError
from tflite_export.onnx_files import OnnxClassifier
from tflite_export.runner import (
    Classifier,
    Prediction,
    Resize,
    best,
    load_image,
    open_image,
    print_predictions,
    probabilities,
    read_metadata,
)

EXPORTED = ".tflite", ".onnx"
CHUNK = 256


def open_model(path: str | Path) -> "Predictor | Finder":
    """A saved model of either task. Only a .keras file loads Keras."""
    path = Path(path)
    if path.suffix in EXPORTED:
        file = open_exported(path)
        return file if isinstance(file, Detector) else Predictor(file)
    if path.suffix != ".keras":
        raise InputError(f"{path}: expected a .tflite, .onnx or .keras file")
    load_keras()
    from keras_mixers.detection.mask_rcnn import MaskRCNN
    from keras_mixers.models import load_model

    model = load_model(path)
    return KerasFinder(model) if isinstance(model, MaskRCNN) else Predictor(model)


def open_exported(path: Path, threads: int | None = None) -> Classifier | Detector:
    if path.suffix == ".onnx":
        return OnnxClassifier(path, threads)
    return (Detector if read_metadata(path)["task"] == "detection" else Classifier)(path, threads)


class Predictor:
    """A classifier: a loaded exported file, or a Keras model."""

    labels: list[str]
    resize: Resize

    def __init__(self, model: Any) -> None:
        self.model, self.file = model, model if isinstance(model, Classifier) else None
        if self.file:
            self.labels, self.resize = self.file.labels, self.file.resize
        else:
            from keras_mixers.models import describe

            labels, self.resize = describe(model)
            self.labels = labels or [str(i) for i in range(max(2, model.output_shape[-1]))]

    def scores(self, images: Iterable[np.ndarray], batch_size: int = 32) -> np.ndarray:
        """Class probabilities for images that are already resized."""
        if self.file:
            return probabilities(self.file.run_all(images), self.file.are_logits)
        from tflite_export.inference import are_logits, predict

        outputs = predict(self.model, images, batch_size)
        return probabilities(outputs, are_logits(self.model, outputs))

    def answers(self, images: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each one's class and its probability. The other classes' are not kept."""
        stream = iter(images)
        chunks = map(self.scores, iter(lambda: list(islice(stream, CHUNK)), []))
        classes, chances = zip(*((rows.argmax(-1), rows.max(-1)) for rows in chunks), strict=True)
        return np.concatenate(classes), np.concatenate(chances)

    def predict(self, image: Any) -> Prediction:
        return best(self.labels, self.scores([load_image(image, self.resize)], 1)[0])

    def print_answers(self, paths: Iterable[str], as_json: bool) -> None:
        print_predictions(self.predict, paths, as_json)


def evaluate(file: str | Path, data: str | Path) -> dict[str, Any]:
    """Scores a saved model on the test split, or else the validation split, or else all."""
    dataset, model = open_data(data), open_model(file)
    require_kind(dataset, isinstance(model, Finder), file)
    name = dataset.scored_split
    split = dataset.matched(name, model.labels)
    scores = _score_finder(model, split) if isinstance(model, Finder) else _score(model, split)
    return {"split": "all" if name == "train" else name} | scores


def _score(model: Predictor, split: Split) -> dict[str, Any]:
    images = in_threads(lambda source: load_image(source, model.resize), split.sources)
    return score(split.labels, model.answers(images)[0], model.labels)


def _score_finder(model: Finder, split: Split) -> dict[str, Any]:
    rules = model.rules
    images = in_threads(lambda source: scaled(open_image(source, rules.side), rules), split.sources)
    return coco.score([*split.labels], find_all(model, images, split.labels), model.labels)


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """True classes in rows."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def score(truth: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """Accuracy and each class's scores, as fractions. A score with no images behind it is None."""
    right, actual, claimed = (
        np.bincount(classes, minlength=len(labels)).tolist()
        for classes in (truth[truth == predicted], truth, predicted)
    )
    rows = [
        {
            "label": label,
            "images": images,
            "precision": hits / claims if claims else None,
            "recall": hits / images if images else None,
            "f1": 2 * hits / (images + claims) if images else None,
        }
        for label, hits, images, claims in zip(labels, right, actual, claimed, strict=True)
    ]
    return {
        "images": len(truth),
        "accuracy": sum(right) / len(truth),
        "balanced_accuracy": float(np.mean([row["recall"] for row in rows if row["images"]])),
        "classes": rows,
    }
