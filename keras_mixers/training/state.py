"""How far a run has come, saved in one file with the weights so that the two always agree."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tflite_export.errors import InputError
from tflite_export.files import replacing


@dataclass
class State:
    history: list[dict[str, float]] = field(default_factory=list)  # one row for each epoch
    progress: float = 0.0  # through the schedule, from 0 to 1
    seconds: float = 0.0  # of the time budget, spent by now
    best_epoch: int = 0  # counted from 1
    best_weights: list[np.ndarray] = field(default_factory=list)

    def save(self, path: Path, model: keras.Model) -> None:
        arrays: dict[str, Any] = {f"now_{i}": v.numpy() for i, v in enumerate(_variables(model))}
        arrays |= {f"best_{i}": weight for i, weight in enumerate(self.best_weights)}
        fields = json.dumps(vars(self) | {"best_weights": len(self.best_weights)})
        with replacing(path) as draft:
            np.savez(draft, state=fields, **arrays)

    @classmethod
    def load(cls, path: Path, model: keras.Model) -> "State":
        """Also puts the weights, the optimiser and the random generators back as they were."""
        try:
            with np.load(path) as arrays:
                for index, variable in enumerate(_variables(model)):
                    variable.assign(arrays[f"now_{index}"])
                fields = json.loads(arrays["state"].item())
                best = [arrays[f"best_{index}"] for index in range(fields["best_weights"])]
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            raise InputError(
                f"{path}: cannot be resumed ({error}). Delete it to start again"
            ) from None
        return cls(**fields | {"best_weights": best})


def _variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.variables, *model.optimizer.variables]
