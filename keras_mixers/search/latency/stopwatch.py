"""Candidates' latencies, on this machine or a board, timed on files with random weights."""

import hashlib
import platform
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path

import keras
from platformdirs import user_cache_path
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from keras_mixers.layers.fusion import fuse
from keras_mixers.models.scramble import scramble
from keras_mixers.recipe import Recipe
from keras_mixers.search.latency.space import Candidate
from keras_mixers.tasks.classification.task import Classification
from keras_mixers.tasks.task import KEEP_FLOAT
from keras_mixers.training.run import read_json, write_json
from tflite_export import child
from tflite_export.board.images import Resize
from tflite_export.board.network import Network, latencies
from tflite_export.board.threads import usable_cores
from tflite_export.errors import InputError
from tflite_export.files import replacing
from tflite_export.gate.samples import patterns
from tflite_export.metadata import describe_classifier
from tflite_export.passes.rewrites import rewritten
from tflite_export.sequence import versions
from tflite_export.standard import write_classifier
from tflite_export.tracing import trace

SECONDS_EACH = 0.75
MOST_WORKERS = 4
YARDSTICK = Candidate("mobilenetv4_cut3", 128)


class Times(BaseModel):
    """What `runner.py FOLDER --benchmark` writes."""

    model_config = ConfigDict(allow_inf_nan=False)

    machine: str
    threads: PositiveInt
    milliseconds: dict[str, PositiveFloat]


class Stopwatch:
    """Gives each candidate's latency in milliseconds, when indexed by the candidate.

    With a board's file it only looks the times up. Without one, `measure` times the candidates on
    this machine and caches the results.

    Other work slows this machine down, but never speeds it up. So every file is timed in turns with
    one and the same yardstick, and its time is scaled to the fastest that the yardstick ever ran.
    """

    def __init__(self, classes: int, board_file: str | Path | None) -> None:
        self.classes, self.on_board = classes, board_file is not None
        self.file = Path(board_file).expanduser() if board_file else _cache_file()
        self.times = Times(machine="this machine", threads=1, milliseconds={})
        if self.on_board or self.file.exists():
            try:
                self.times = Times.model_validate(read_json(self.file))
            except ValidationError:
                raise InputError(f"{self.file}: not what `runner.py --benchmark` writes") from None

    def __getitem__(self, candidate: Candidate) -> float:
        return self.times.milliseconds[name_of(candidate, self.classes)]

    def __contains__(self, candidate: Candidate) -> bool:
        return name_of(candidate, self.classes) in self.times.milliseconds

    def can_time(self, candidate: Candidate) -> bool:
        return not self.on_board or candidate in self

    def check_pace(self) -> None:
        """Corrects the cached times, if they were taken while this machine was busier than now."""
        if self.times.milliseconds and not self.on_board:
            self.time([])

    def measure(self, candidates: Sequence[Candidate]) -> None:
        """Times the candidates that are not yet known.

        All are exported first, so that nothing else runs while one is timed.
        """
        if missing := [candidate for candidate in candidates if candidate not in self]:
            with tempfile.TemporaryDirectory() as folder:
                paths = write_stand_ins(missing, self.classes, Path(folder))
                found = self.time(paths)
            self.times.milliseconds |= {p.stem: ms for p, ms in zip(paths, found, strict=True)}
            write_json(self.file, self.times.model_dump())

    def time(self, paths: Sequence[Path]) -> list[float]:
        """Returns the milliseconds that files take on this machine when nothing else runs."""
        yardstick = self._yardstick()
        networks = [Network(path, 1) for path in (yardstick, *paths)]
        pace, *found = latencies(networks, SECONDS_EACH * len(networks))
        known = self.times.milliseconds
        best = known.setdefault(yardstick.stem, pace)
        if pace < best:  # the machine was busy whenever it was timed before
            self.times.milliseconds = {name: ms * pace / best for name, ms in known.items()}
        write_json(self.file, self.times.model_dump())
        return [ms * min(1, best / pace) for ms in found]

    def _yardstick(self) -> Path:
        """Returns the yardstick's file, which is kept beside the cached times."""
        (folder := self.file.with_suffix("")).mkdir(parents=True, exist_ok=True)
        return write_stand_ins([YARDSTICK], 2, folder)[0]


def _cache_file() -> Path:
    """Returns the cache's path, which depends on the machine, the runtime and the code."""
    digest = hashlib.sha256(ascii((platform.uname()[:5], version("ai-edge-litert"))).encode())
    root = Path(__file__).parents[3]
    for folder in (
        "keras_mixers/layers",
        "keras_mixers/models",
        "keras_mixers/search",
        "tflite_export",
    ):
        for source in sorted((root / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return user_cache_path("keras-mixers") / f"latencies-{digest.hexdigest()[:16]}.json"


def name_of(candidate: Candidate, classes: int) -> str:
    return f"{candidate}-{classes}classes"


def write_stand_ins(wanted: Sequence[Candidate], classes: int, folder: Path) -> list[Path]:
    """Exports the candidates with random weights, in several processes. It keeps existing files."""
    paths = [folder / f"{name_of(candidate, classes)}.tflite" for candidate in wanted]
    jobs = [(c, path) for c, path in zip(wanted, paths, strict=True) if not path.exists()]
    workers = min(MOST_WORKERS, usable_cores(), len(jobs))
    environment = child.CPU_ONLY | {"KERAS_BACKEND": "tensorflow"}
    with ExitStack() as children:
        shares = (partial(_write_all, jobs[index::workers], classes) for index in range(workers))
        for wait in [children.enter_context(child.started(s, environment, True)) for s in shares]:
            wait()
    return paths


def _write_all(jobs: list[tuple[Candidate, Path]], classes: int) -> None:
    labels = [*map(str, range(classes))]
    for candidate, path in jobs:
        model = Classification.build(Recipe.of(candidate.settings(pretrained=False)), labels)
        scramble(model)
        content, resize = bytes(rewritten(trace(fuse(model)))), Resize(*candidate.shape)
        content, _ = next(versions(content, "int8", (patterns(resize, 1), None), KEEP_FLOAT))
        about = describe_classifier(labels, resize, True) | {"precision": "int8"}
        with replacing(path) as draft:
            write_classifier(draft, content, about)
        keras.utils.clear_session()
