"""Candidates' measured latencies: this machine's, or a board's."""

import hashlib
import platform
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from keras_mixers.search.space import Candidate
from keras_mixers.search.stand_ins import name_of, write_stand_ins
from keras_mixers.training.run import read_json, write_json
from tflite_export.errors import InputError
from tflite_export.runner import Network, latencies

SECONDS_EACH = 0.25


class Times(BaseModel):
    """What `runner.py FOLDER --benchmark` writes."""

    model_config = ConfigDict(allow_inf_nan=False)

    machine: str
    threads: PositiveInt
    milliseconds: dict[str, PositiveFloat]


class Stopwatch:
    """With a board's file it only looks times up. Without, it exports, times and caches."""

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

    def measure(self, candidates: Sequence[Candidate]) -> None:
        """All are exported first, so that nothing else runs while one is timed."""
        if missing := [candidate for candidate in candidates if candidate not in self]:
            with tempfile.TemporaryDirectory() as folder:
                paths = write_stand_ins(missing, self.classes, Path(folder))
                times = latencies([Network(path, 1) for path in paths], SECONDS_EACH * len(paths))
            self.times.milliseconds |= {p.stem: ms for p, ms in zip(paths, times, strict=True)}
            self.file.parent.mkdir(parents=True, exist_ok=True)
            write_json(self.file, self.times.model_dump())


def _cache_file() -> Path:
    """One for each machine, runtime and version of the code that shapes a file."""
    digest = hashlib.sha256(ascii((platform.uname()[:5], version("ai-edge-litert"))).encode())
    root = Path(__file__).parents[2]
    for folder in (
        "keras_mixers/layers",
        "keras_mixers/models",
        "keras_mixers/search",
        "tflite_export",
    ):
        for source in sorted((root / folder).glob("*.py")):
            digest.update(source.read_bytes())
    return user_cache_path("keras-mixers") / f"latencies-{digest.hexdigest()[:16]}.json"
