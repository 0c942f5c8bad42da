"""The main job: from photos to a run folder with a verified model."""

import time
from pathlib import Path
from typing import Any

from keras_mixers.data.prepared import check_trainable
from keras_mixers.data.sources import open_data
from keras_mixers.recipe import Recipe
from keras_mixers.runtime import load_keras
from keras_mixers.training.run import Run


def train(
    data: str | Path, model: str | None = None, out: str | Path = "run", **settings: Any
) -> Run:
    """Trains a classifier on `data`, exports it, and reports on it, all into the folder `out`.

    `settings` are the fields of `Recipe`. The same call resumes an unfinished run, and returns a
    finished one at once.
    """
    started = time.monotonic()
    options = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in (settings | {"model": model}).items()
        if value is not None
    }
    Recipe.of(options)
    dataset = open_data(data)
    check_trainable(dataset)
    load_keras()
    from keras_mixers.training import defaults
    from keras_mixers.training.steps import carry_out

    run, fingerprint = Run(out), dataset.fingerprint()
    recipe = run.resumed(defaults.complete(options, dataset), set(options), fingerprint)
    if not run.is_finished:
        carry_out(run, recipe, dataset, run.claimed(recipe, set(options), fingerprint), started)
    return run
