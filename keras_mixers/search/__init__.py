"""Ablations, and the search for a latency budget, on KerasTuner."""

from keras_mixers.search.hypermodels import Grid, OneChange, Trials
from keras_mixers.search.latency import search, write_candidates
from keras_mixers.search.results import Outcome, Results
from keras_mixers.search.scores import xscores
from keras_mixers.search.tuner import ablate

__all__ = [
    "Grid",
    "OneChange",
    "Outcome",
    "Results",
    "Trials",
    "ablate",
    "search",
    "write_candidates",
    "xscores",
]
