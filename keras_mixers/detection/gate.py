"""The export's gate for Mask R-CNN: on AP, and on agreement about objects."""

from dataclasses import dataclass

import numpy as np
from faster_coco_eval import mask as rle
from scipy.stats import permutation_test

from keras_mixers.data.prepared import Decoded
from keras_mixers.data.scenes import Scene
from keras_mixers.detection.finding import find_all
from keras_mixers.detection.scores import Result, score
from tflite_export.detector import SURE, Finder
from tflite_export.gate import MAX_LOSS, MIN_AGREEMENT, SIGNIFICANCE, with_hard_copies

FOLDS = 12


@dataclass(frozen=True)
class Precision:
    """One kind of AP, for the model and the file on the same images."""

    float_ap: float
    ap: float
    p_value: float  # an exact paired test over folds of the images, that the file is the worse

    @property
    def fails(self) -> bool:
        return self.float_ap - self.ap > MAX_LOSS and self.p_value < SIGNIFICANCE


@dataclass(frozen=True)
class Verdict:
    images: int
    objects: int
    agreement: float
    validation: dict[str, Precision] | None

    @property
    def problems(self) -> list[str]:
        found = [
            f"its {kind} AP on the validation images is {100 * pair.ap:.1f} "
            f"against the model's {100 * pair.float_ap:.1f}"
            for kind, pair in (self.validation or {}).items()
            if pair.fails
        ]
        if self.agreement < MIN_AGREEMENT:
            found.append(
                f"it agrees with the model on {self.agreement:.1%} of {self.objects} objects in "
                f"plain, dim and low-contrast images, and {MIN_AGREEMENT:.0%} is needed"
            )
        return found


class Gate:
    """Holds the Keras model's answers, to compare files with."""

    def __init__(self, model: Finder, probes: list[np.ndarray], validation: Decoded | None) -> None:
        self.probes, self.validation = with_hard_copies(probes), validation
        self.on_probes = self._probe(model)
        self.on_validation = self._validate(model, validation) if validation else []

    def check(self, file: Finder) -> Verdict:
        pairs = zip(self.on_probes, self._probe(file), strict=True)
        agreed = [
            vote for was, now in pairs for vote in (*confirmed(was, now), *confirmed(now, was))
        ]
        precision = None
        if self.validation:
            both = self.on_validation, self._validate(file, self.validation)
            precision = {kind: _compare(*both, f"{kind}_ap") for kind in ("box", "mask")}
        return Verdict(len(self.probes), len(agreed), float(np.mean(agreed or 1)), precision)

    def _probe(self, finder: Finder) -> list[list[Result]]:
        return find_all(finder, self.probes, [Scene(len(p), p.shape[1], []) for p in self.probes])

    def _validate(self, finder: Finder, images: Decoded) -> list[dict[str, float | None]]:
        """The scores on all the images, and then on each fold."""
        results = find_all(finder, images, images.labels)
        parts = [slice(None), *(slice(i, None, FOLDS) for i in range(min(FOLDS, len(images))))]
        return [score([*images.labels[part]], results[part], finder.labels) for part in parts]


def confirmed(claims: list[Result], others: list[Result]) -> list[bool]:
    """For each sure claim: do the others have its class and mask, at half its score or more?"""

    def agree(claim: Result, other: Result) -> bool:
        masks = [claim["segmentation"]], [other["segmentation"]]
        return (
            other["category_id"] == claim["category_id"]
            and other["score"] >= claim["score"] / 2
            and (rle.iou(*masks, [0])[0][0] >= 0.5 or not rle.area(claim["segmentation"]))
        )

    return [any(agree(c, other) for other in others) for c in claims if c["score"] >= SURE]


def _compare(model: list[dict], file: list[dict], key: str) -> Precision:
    (was, *were), (now, *are) = ([row[key] or 0.0 for row in rows] for rows in (model, file))
    if len(were) < 2:
        return Precision(was, now, 1.0)
    losses = [np.subtract(were, are)]
    test = permutation_test(losses, np.mean, permutation_type="samples", alternative="greater")
    return Precision(was, now, float(test.pvalue))
