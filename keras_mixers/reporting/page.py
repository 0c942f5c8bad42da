"""report.html: one page, with its pictures inside it."""

import base64
import io
import os
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_mixers.data.prepared import Decoded
from keras_mixers.reporting.plots import learning_curves
from keras_mixers.reporting.text import export_warnings, percent
from keras_mixers.scoring import confusion_matrix

MATRIX_CLASSES = 20
MISTAKES = 16


def render_page(report: dict[str, Any], images: Decoded, scores: np.ndarray) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_mixers.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = percent
    return environment.get_template("report.html.jinja").render(
        **report,
        warnings=export_warnings(report["export"]) if report["export"] else [],
        curves=_data_url("svg+xml", learning_curves(report["history"], report["best_epoch"])),
        matrix=_matrix(report["labels"], images.labels, scores.argmax(-1)),
        mistakes=_mistakes(report["labels"], images, scores),
    )


def _matrix(labels: list[str], truth: np.ndarray, predicted: np.ndarray) -> list[dict[str, Any]]:
    """The rows of the confusion matrix, for the most confused classes if there are many."""
    counts = confusion_matrix(truth, predicted, len(labels))
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:MATRIX_CLASSES])
    return [
        {"label": labels[row], "counts": counts[row, shown], "total": max(1, counts[row].sum())}
        for row in shown
    ]


def _mistakes(labels: list[str], images: Decoded, scores: np.ndarray) -> list[dict[str, Any]]:
    """The wrong answers that the model was surest of."""
    wrong = np.flatnonzero(scores.argmax(-1) != images.labels)
    rows = []
    for index in wrong[np.argsort(-scores[wrong].max(-1))][:MISTAKES]:
        picture, source = io.BytesIO(), images.split.sources[index]
        Image.fromarray(images[index]).save(picture, "JPEG", quality=85)
        rows.append(
            {
                "picture": _data_url("jpeg", picture.getvalue()),
                "file": os.path.basename(source) if isinstance(source, str) else "",
                "truth": labels[images.labels[index]],
                "predicted": labels[scores[index].argmax()],
                "score": scores[index].max(),
            }
        )
    return rows


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
