"""The record of a search's trials and of the time spent, from which a killed search resumes."""

import logging
import math
import shutil
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from time import monotonic
from typing import Any

import numpy as np

from keras_mixers.data.dataset import Dataset, Split
from keras_mixers.search.latency.space import Candidate
from keras_mixers.tasks import task_of
from keras_mixers.tasks.task import Task
from keras_mixers.training.callbacks import DivergedError
from keras_mixers.training.run import AS_IN_FORMAT_1, Run, read_json, write_json
from keras_mixers.training.state import State
from tflite_export.gate.samples import sample

log = logging.getLogger(__name__)

SettingsFor = Callable[[Candidate], dict[str, Any]]

BRIEF_IMAGES = {"train": 5000, "validation": 2000}  # a brief trial would not get through more
FROZEN_IMAGES = BRIEF_IMAGES | {"train": 1000}
DIVERGED = {"val_accuracy": 0.0, "val_loss": 99.0, "images": 1}  # so that it comes last


@dataclass
class Trial:
    """One training run of a candidate. Once it has finished, index it by a score's name."""

    stage: str
    candidate: Candidate
    settings: dict[str, Any]
    brief: bool  # its minutes are of training alone, on part of a large data set
    scores: dict[str, float] | None = None
    frozen: bool = False  # it is scored after a fit of its last layer alone, which takes seconds

    @property
    def name(self) -> str:
        return f"{self.stage} {self.candidate}"

    @property
    def merit(self) -> float:
        """Its balanced accuracy. A trial of format 1 has only its plain accuracy."""
        return (self.scores or {}).get("val_balanced_accuracy", self["val_accuracy"])

    def __getitem__(self, score: str) -> float:
        assert self.scores
        return self.scores[score]


class Ledger:
    """Runs each trial once, and saves its settings and scores in the search's folder.

    `dataset` has a train and a validation split only, so that no trial can see the test images.
    """

    def __init__(self, run: Run, dataset: Dataset, started: float) -> None:
        self.folder, self.dataset = run.folder / "trials", dataset
        self.folder.mkdir(exist_ok=True)
        self.file = self.folder / "trials.json"
        saved: dict[str, Any] = {"seconds": 0, "entrants": [], "trials": []}
        if self.file.exists():
            saved = read_json(self.file)
        self.started, self.trained_minutes = started - saved["seconds"], saved["seconds"] / 60
        self.entrants = [Candidate(*fields) for fields in saved["entrants"]]
        trials = (
            Trial(**row | {"candidate": Candidate(*row["candidate"])}) for row in saved["trials"]
        )
        self.trials = {trial.name: trial for trial in trials}
        if self.trials:
            log.info("Resuming the search after %.1f minutes", saved["seconds"] / 60)

    @property
    def minutes(self) -> float:
        """The minutes that the search has spent so far, including those before it was resumed."""
        return (monotonic() - self.started) / 60

    def entered(self, choose: Callable[[], list[Candidate]]) -> list[Candidate]:
        """Returns the candidates. It calls `choose` only if none were saved earlier."""
        self.entrants = self.entrants or choose()
        return self.entrants

    def at(self, *stages: str) -> list[Trial]:
        """Returns the finished trials of those stages."""
        return [trial for trial in self.trials.values() if trial.stage in stages and trial.scores]

    def complete(self, planned: Trial) -> Trial:
        """Trains a trial unless it has finished, and returns it with its scores.

        A trial that was begun before keeps the settings that it had then.
        """
        trial = self.trials.setdefault(planned.name, planned)
        if trial.scores is None:
            self._save()
            try:
                trial.scores = self._train(trial)
            except DivergedError:
                if not trial.brief:
                    raise
                trial.scores = DIVERGED
            self._save()
            log.info(f"{trial.name}: validation accuracy {trial['val_accuracy']:.1%}")
        return trial

    def task(self, trial: Trial, dataset: Dataset) -> Task:
        """Opens the task that trains a trial on that data set."""
        # A trial of format 1 may name another's model, and the folder may have moved since.
        files = {
            k: str(self.folder / v)
            for k, v in trial.settings.items()
            if k in ("weights", "teacher")
        }
        # A trial of format 1 names none of these settings, and saw the centre of each photo.
        earlier = {} if "balance" in trial.settings else AS_IN_FORMAT_1 | {"crop": 1.0}
        kind = task_of(dataset)
        return kind.open(kind.complete(earlier | trial.settings | files, self.dataset), dataset)

    def run_of(self, trial: Trial) -> Run:
        return Run(self.folder / trial.name)

    def discard(self) -> None:
        shutil.rmtree(self.folder)

    def _train(self, trial: Trial) -> dict[str, float]:
        run, started = self.run_of(trial), None if trial.brief else monotonic()
        self.started -= State.load(run.checkpoint).seconds if run.checkpoint.exists() else 0
        counts = FROZEN_IMAGES if trial.frozen else BRIEF_IMAGES
        task = self.task(trial, _part(self.dataset, counts) if trial.brief else self.dataset)
        run.folder.mkdir(exist_ok=True)
        trial.frozen = trial.frozen and task.start() is not None
        if not trial.frozen:
            task.train(run, started)
        scores = task.validate() | {"images": len(task.data.validation or ())}
        return scores if math.isfinite(scores["val_loss"]) else DIVERGED

    def _save(self) -> None:
        rows = [vars(t) | {"candidate": astuple(t.candidate)} for t in self.trials.values()]
        self.trained_minutes, entrants = self.minutes, [*map(astuple, self.entrants)]
        write_json(self.file, {"seconds": 60 * self.minutes, "entrants": entrants, "trials": rows})


def ranked(trials: list[Trial]) -> list[Trial]:
    """Sorts trials by balanced validation accuracy, the best first.

    Among those within a standard error of the best, the one with the lowest loss wins.
    """
    if not trials:
        return []
    top = max(trials, key=lambda trial: trial.merit)
    accuracy = top.merit
    least = accuracy - (accuracy * (1 - accuracy) / top["images"]) ** 0.5
    best = min((t for t in trials if t.merit >= least), key=lambda t: t["val_loss"])
    return [best, *ranked([trial for trial in trials if trial is not best])]


def _part(dataset: Dataset, counts: dict[str, int]) -> Dataset:
    """Returns a sample of a data set, with about that many images in each split."""

    def some(split: Split, count: int) -> Split:
        return split.take(np.sort(sample(split.labels, count)))

    return replace(dataset, splits={n: some(s, counts[n]) for n, s in dataset.splits.items()})
