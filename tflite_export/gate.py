"""The checks that a converted file must pass before it is put in place."""

from collections.abc import Iterable
from dataclasses import dataclass

import keras
import numpy as np
from scipy.stats import binomtest

from tflite_export.inference import are_logits, predict
from tflite_export.runner import Network, probabilities
from tflite_export.samples import Images

MAX_LOSS = 0.01
SIGNIFICANCE = 0.05
MIN_AGREEMENT = 0.95
# Two classes are tied if they are closer than this share of the outputs' usual spread.
TIE = 0.05


@dataclass(frozen=True)
class Accuracy:
    """The model and the file on the same labelled images."""

    images: int
    float_accuracy: float
    accuracy: float
    p_value: float  # McNemar's exact test that the file is the worse

    @classmethod
    def of(cls, reference: np.ndarray, outputs: np.ndarray, labels: np.ndarray) -> "Accuracy":
        was, now = reference.argmax(-1) == labels, outputs.argmax(-1) == labels
        lost, gained = int((was & ~now).sum()), int((now & ~was).sum())
        p_value = binomtest(lost, lost + gained, alternative="greater").pvalue if lost else 1.0
        return cls(len(labels), float(was.mean()), float(now.mean()), float(p_value))

    @property
    def fails(self) -> bool:
        return self.float_accuracy - self.accuracy > MAX_LOSS + 1e-9 and self.p_value < SIGNIFICANCE


@dataclass(frozen=True)
class Verdict:
    images: int
    agreement: float
    validation: Accuracy | None

    @property
    def problems(self) -> list[str]:
        found = []
        if self.agreement < MIN_AGREEMENT:
            found.append(
                f"it agrees with the model on {self.agreement:.1%} of {self.images} plain, dim and "
                f"low-contrast images, and {MIN_AGREEMENT:.0%} is needed"
            )
        if self.validation and self.validation.fails:
            found.append(
                f"its accuracy on {self.validation.images} validation images is "
                f"{self.validation.accuracy:.1%} "
                f"against the model's {self.validation.float_accuracy:.1%}"
            )
        return found


class Gate:
    """Holds the Keras model's answers, to compare files with."""

    def __init__(
        self,
        model: keras.Model,
        probes: list[np.ndarray],
        validation: tuple[Images, np.ndarray] | None,
    ) -> None:
        self.probes = with_hard_copies(probes)
        self.validation = validation
        self.on_probes = predict(model, self.probes)
        self.on_validation = predict(model, validation[0]) if validation else None
        self.are_logits = are_logits(model, self.on_probes)

    def check(self, network: Network) -> Verdict:
        def run(images: Iterable[np.ndarray]) -> np.ndarray:
            return self._by_class(network.run_all(images))

        accuracy = None
        if self.validation and self.on_validation is not None:
            images, labels = self.validation
            accuracy = Accuracy.of(self._by_class(self.on_validation), run(images), labels)
        share = agreement(self._by_class(self.on_probes), run(self.probes))
        return Verdict(len(self.probes), share, accuracy)

    def _by_class(self, outputs: np.ndarray) -> np.ndarray:
        return probabilities(outputs, self.are_logits) if outputs.shape[-1] == 1 else outputs


def agreement(reference: np.ndarray, outputs: np.ndarray) -> float:
    """The share of images on which the file picks the model's class, or one tied with it."""
    picked = np.take_along_axis(reference, outputs.argmax(-1)[:, None], -1)[:, 0]
    spreads = np.ptp(reference, axis=-1)
    usual = min(spreads.mean(), 2 * np.median(spreads))  # a few huge outputs must not excuse all
    close = reference.max(-1) - picked <= TIE * usual
    return float((close & np.isfinite(outputs).all(-1)).mean())


def dim(image: np.ndarray) -> np.ndarray:
    return np.rint(image * 0.35).astype(np.uint8)


def low_contrast(image: np.ndarray) -> np.ndarray:
    return np.rint(image * 0.25 + image.mean() * 0.75).astype(np.uint8)


def with_hard_copies(images: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Each image, and a dim and a low-contrast copy: where 8 bits run short first."""
    return [copy for image in images for copy in (image, dim(image), low_contrast(image))]
