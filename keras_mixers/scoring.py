"""Predictions and scores from a saved model of either kind."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixers.data.parallel import in_threads
from keras_mixers.data.sources import open_data
from keras_mixers.runtime import load_keras
from tflite_export.errors import InputError
from tflite_export.runner import Classifier, Prediction, Resize, best, load_image, probabilities


class Predictor:
    """A .tflite or .keras file. Only the second loads Keras."""

    labels: list[str]
    resize: Resize

    def __init__(self, path: str | Path) -> None:
        path = Path(path)
        if path.suffix not in (".tflite", ".keras"):
            raise InputError(f"{path}: expected a .tflite or .keras file")
        self.file = Classifier(path) if path.suffix == ".tflite" else None
        if self.file:
            self.labels, self.resize = self.file.labels, self.file.resize
        else:
            load_keras()
            from keras_mixers.models import describe, load_model

            self.model = load_model(path)
            labels, self.resize = describe(self.model)
            self.labels = labels or [str(i) for i in range(max(2, self.model.output_shape[-1]))]

    def scores(self, images: Iterable[np.ndarray], batch_size: int = 32) -> np.ndarray:
        """Class probabilities for images that are already resized."""
        if self.file:
            return probabilities(self.file.run_all(images), self.file.are_logits)
        from tflite_export.inference import are_logits, predict

        outputs = predict(self.model, images, batch_size)
        return probabilities(outputs, are_logits(self.model, outputs))

    def predict(self, image: Any) -> Prediction:
        return best(self.labels, self.scores([load_image(image, self.resize)], 1)[0])


def evaluate(file: str | Path, data: str | Path) -> dict[str, Any]:
    """Scores a saved model on the test split, or else the validation split, or else all."""
    dataset, predictor = open_data(data), Predictor(file)
    name = dataset.scored_split
    split = dataset.matched(name, predictor.labels)
    images = in_threads(lambda source: load_image(source, predictor.resize), split.sources)
    predicted = predictor.scores(images).argmax(-1)
    return {"split": "all" if name == "train" else name} | score(
        split.labels, predicted, predictor.labels
    )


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
