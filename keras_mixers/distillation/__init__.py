"""Four ways to train a student beside another network, each a model for plain `model.fit`."""

from keras_mixers.distillation.distiller import Distiller
from keras_mixers.distillation.logits import DKD, KD
from keras_mixers.distillation.review import ReviewKD
from keras_mixers.distillation.scd import SCD

__all__ = ["DKD", "KD", "SCD", "Distiller", "ReviewKD"]
