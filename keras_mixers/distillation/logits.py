"""Distillation from a teacher's logits."""

from typing import Any

import keras
from keras import ops

from keras_mixers.distillation.distiller import Step, Taught
from keras_mixers.distillation.losses import dkd_terms, kd_loss
from keras_mixers.layers.base import Tensor, counter


class KD(Taught):
    """`(1 − weight) · label loss + weight · T² · KL(teacher ‖ student)` (Hinton et al., 2015)."""

    def __init__(
        self,
        student: keras.Model,
        teacher: keras.Model,
        temperature: float = 4.0,
        weight: float = 0.9,
        **kwargs: Any,
    ) -> None:
        super().__init__(student, teacher, **kwargs)
        self.temperature, self.weight = temperature, weight

    def terms(self, step: Step) -> tuple[Tensor, Tensor]:
        divergence = ops.mean(kd_loss(step.logits, self.taught(step.images), self.temperature))
        return (1 - self.weight) * step.label_loss(step.logits), self.weight * divergence


class DKD(Taught):
    """`label loss + weight · (α · TCKD + β · NCKD)` (Zhao et al., 2022).

    The weight rises from zero over `warmup_steps`.
    """

    def __init__(
        self,
        student: keras.Model,
        teacher: keras.Model,
        temperature: float = 4.0,
        weight: float = 1.0,
        alpha: float = 1.0,
        beta: float = 1.0,
        warmup_steps: int = 200,
        **kwargs: Any,
    ) -> None:
        super().__init__(student, teacher, **kwargs)
        self.temperature, self.weight, self.alpha, self.beta = temperature, weight, alpha, beta
        self.warmup_steps = max(1, warmup_steps)
        self.steps = counter(self, "steps")

    def terms(self, step: Step) -> tuple[Tensor, Tensor]:
        if step.training:
            self.steps.assign(ops.minimum(self.steps + 1, self.warmup_steps))
        taught = self.taught(step.images)
        tckd, nckd = dkd_terms(step.logits, taught, step.targets, self.temperature)
        weight = self.weight * (self.steps / self.warmup_steps)
        return step.label_loss(step.logits), weight * ops.mean(self.alpha * tckd + self.beta * nckd)
