"""The most accurate model within a latency budget, from photos to a run folder."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from keras_mixers.data.dataset import Dataset
from keras_mixers.data.levels import find_levels
from keras_mixers.data.prepared import prepare
from keras_mixers.jobs.train import open_for_training
from keras_mixers.recipe import CHOSEN_BY_SEARCH, Recipe, explain, given
from keras_mixers.runtime import load_keras
from keras_mixers.search.latency import space
from keras_mixers.search.latency.choice import deliver_best
from keras_mixers.search.latency.ledger import Ledger
from keras_mixers.search.latency.shortlist import Ladders, favourite, require_reachable, shortlist
from keras_mixers.search.latency.stages import entrants, finish, halve
from keras_mixers.search.latency.stopwatch import Stopwatch, write_stand_ins
from keras_mixers.tasks import task_of
from keras_mixers.tasks.classification.predictor import ClassPredictor
from keras_mixers.training.run import Run, require_empty
from tflite_export.board.images import Resize
from tflite_export.errors import InputError
from tflite_export.scripts import write_scripts

log = logging.getLogger(__name__)

MINUTES = 20


class Budget(BaseModel):
    """Checks that a latency budget is a finite number above zero."""

    model_config = ConfigDict(allow_inf_nan=False)

    latency_ms: PositiveFloat


def search(
    data: str | Path,
    out: str | Path,
    latency_ms: float,
    latencies: str | Path | None = None,
    designs: Sequence[str] | None = None,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Finds, trains and exports the most accurate classifier that fits a latency budget.

    It works like `train`, but chooses the model and its input size. The same call resumes.

    Args:
        data: Anything that `train` takes for a classifier.
        out: The run's folder. It must be new, empty, or hold this same search.
        latency_ms: The most milliseconds that the exported file may take for one image.
        latencies: The latencies.json that a board wrote for the files of `write_candidates`. The
            default is to time the candidates on one thread of this machine.
        designs: The names of the designs to consider, from `space.DESIGNS`. The default is all that
            suit the `pretrained` setting.
        started: The `time.monotonic()` from which the minutes count. The default is now.
        **settings: The fields of `Recipe`, except those that the search chooses. `minutes` is for
            the whole search and defaults to 20, and `size` is an upper limit.

    Returns:
        The run, whose `report["search"]` lists the trials and the reasons for the choice.

    Example:
        >>> run = search("photos/", "run", latency_ms=5, minutes=10)
        >>> run.report["search"]["chosen"], run.tflite_file
    """
    started, options = started or monotonic(), {"minutes": MINUTES} | given(settings)
    budget, (asked, dataset) = _checked(latency_ms), _job(data, options)
    load_keras()
    minutes, pretrained = float(asked.minutes or MINUTES), asked.pretrained is not False
    stopwatch = Stopwatch(len(dataset.classes), latencies)
    board = latencies and hashlib.sha1(ascii(stopwatch.times).encode()).hexdigest()[:8]
    job = {"latency_ms": budget, "latencies": board, "designs": designs and [*designs]}
    run = Run(out, job | asked.model_dump(mode="json", include=set(options)))
    asked = run.resumed(asked, set(), dataset.fingerprint)
    if run.is_finished:
        return run

    log.info(dataset.summary())

    def settings_for(candidate: space.Candidate) -> dict[str, Any]:
        own = asked.model_dump(include={"crop", "balance", "near_copies"})
        return own | options | candidate.settings(pretrained)

    def choose() -> list[space.Candidate]:
        alone = favourite(ladders, budget, stopwatch) if pretrained and not designs else []
        return alone or shortlist(ladders, budget, entrants(minutes, pretrained), stopwatch)

    ladders = _ladders(dataset, options, designs)
    ladders = {n: timed for n, c in ladders.items() if (timed := [*filter(stopwatch.can_time, c)])}
    log.info("Timing candidates on %s", stopwatch.times.machine)
    stopwatch.check_pace()
    require_reachable(ladders, budget, stopwatch)
    divided = _divided(dataset, asked)
    with run.claimed(asked, set(), dataset.fingerprint):
        if run.is_finished:  # by another search, while this one read the images
            return run
        ledger = Ledger(run, divided.without("test"), started)
        candidates = ledger.entered(choose)
        stopwatch.measure(candidates)  # in case a search has moved to another machine
        for candidate in candidates:
            log.info("%s: %.3g ms", candidate, stopwatch[candidate])
        with _trials_quiet():
            winner = halve(candidates, ledger, minutes, settings_for)[0].candidate
        finish(winner, ledger, minutes, settings_for)
        deliver_best(run, ledger, divided, budget, stopwatch, dataset.fingerprint)
        ledger.discard()
    return run


def write_candidates(
    data: str | Path, out: str | Path, designs: Sequence[str] | None = None, **settings: Any
) -> list[Path]:
    """Exports every candidate that `search` could choose, with runner.py, for a board to time.

    The files have random weights. On the board, `python runner.py . --benchmark` in their folder
    writes the latencies.json that `search` takes.

    Args:
        data: The data that the search will use, which sets the classes and the largest size.
        out: A new or empty folder, or one that this function has written to before.
        designs: The names of the designs to export, as for `search`.
        **settings: The `size` and `pretrained` that the search will be given.

    Returns:
        The paths of the .tflite files.

    Example:
        >>> write_candidates("photos/", "candidates", size=160)
    """
    folder, options = Path(out).expanduser(), given(settings)
    dataset = _job(data, options)[1]
    load_keras()
    wanted = [c for ladder in _ladders(dataset, options, designs).values() for c in ladder]
    wanted = [c for c in wanted if c.size in space.BOARD_SIZES]
    if not (folder / "runner.py").exists() or (folder / "recipe.json").exists():
        require_empty(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_scripts(["runner.py"], folder)
    log.info("Exporting %d candidates, at a few seconds each", len(wanted))
    return write_stand_ins(wanted, len(dataset.classes), folder)


def _checked(latency_ms: Any) -> float:
    try:
        return Budget(latency_ms=latency_ms).latency_ms
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _job(data: str | Path, options: dict[str, Any]) -> tuple[Recipe, Dataset]:
    """Checks a search's options and data, and returns them as a recipe and a data set."""
    if fixed := [name for name in CHOSEN_BY_SEARCH if name in options]:
        raise InputError(f"`{fixed[0]}` is not a setting of a search")
    asked = Recipe.of(options)
    if not asked.validation_fraction:
        raise InputError("`validation_fraction` is 0, but a search chooses by validation images")
    dataset = open_for_training(data, options)
    ClassPredictor.require(dataset, "a search")
    balance = task_of(dataset).complete(options, dataset).balance  # the same for every trial
    return asked.model_copy(update={"balance": balance}), dataset


def _ladders(dataset: Dataset, options: dict[str, Any], names: Sequence[str] | None) -> Ladders:
    """Returns each design's candidates, from its smallest size to the one `train` would use."""
    pretrained = Recipe.of(options).pretrained is not False
    largest = {
        start: task_of(dataset).complete(options | {"pretrained": start}, dataset).shape
        for start in (False, pretrained)
    }
    return {
        name: space.at_each_size(name, largest[pretrained and space.DESIGNS[name].has_weights])
        for name in space.designs(pretrained, names)
    }


def _divided(dataset: Dataset, asked: Recipe) -> Dataset:
    """Holds out one validation split for all the trials. Any unreadable image shows here."""
    resize = Resize(64, 64, levels=asked.levels or find_levels(dataset.splits["train"]))
    data = prepare(dataset, resize, asked.validation_fraction, asked.seed, asked.near_copies)
    parts = {"train": data.train, "validation": data.validation, "test": data.test}
    splits = {name: part.split for name, part in parts.items() if part}
    settings = dataset.settings | {"levels": resize.levels}
    return replace(dataset, splits=splits, settings=settings, caveats=data.caveats)


@contextmanager
def _trials_quiet() -> Iterator[None]:
    """Silences the logs of training, so that a brief trial prints only its one line."""
    loggers = [logging.getLogger(f"keras_mixers.{name}") for name in ("data", "tasks", "training")]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger in loggers:
            logger.setLevel(logging.NOTSET)
