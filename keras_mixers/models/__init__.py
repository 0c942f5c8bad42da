"""The model families and their registry."""

from keras_mixers.models.description import describe, load_model, stages
from keras_mixers.models.registry import build, list_models

__all__ = ["build", "describe", "list_models", "load_model", "stages"]
