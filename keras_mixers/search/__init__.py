"""Ablations on KerasTuner."""

from keras_mixers.search.hypermodels import Grid, OneChange, Trials
from keras_mixers.search.results import Outcome, Results
from keras_mixers.search.scores import xscores
from keras_mixers.search.tuner import ablate

__all__ = ["Grid", "OneChange", "Outcome", "Results", "Trials", "ablate", "xscores"]
