"""What CFNet's experiments share: the protocol, and the columns of their tables."""

from dataclasses import dataclass, field
from typing import Any

from _sheet import published
from _speed import throughput
from _study import Settings, Study, accuracy, note

from keras_mixers.training.run import Run

PROTOCOL = {
    "batch_size": 128,
    "accumulate": 16,  # to the paper's 2,048
    "learning_rate": 2e-3,
    "final_learning_rate": 1e-5,
    "warmup": 20 / 300,
    "label_smoothing": 0.1,
    "cutmix": 1,
    "min_area": 0.08,
    "flip": True,
    "jitter": (0, 0, 0, 0),
    "crop": 0.9,
}
# The paper leaves these open. They are FasterNet's, for its model of the same size.
REGULARISERS = "weight_decay", "drop_path", "mixup", "randaugment", "clip_norm"
BY_CLASS = {
    "a": (0.005, 0, 0.05, 0, None),
    "b": (0.01, 0.02, 0.1, 3, None),
    "c": (0.02, 0.05, 0.1, 5, None),
    "d": (0.03, 0.1, 0.3, 7, None),
    "e": (0.05, 0.2, 0.5, 7, 1),
}
QUICK: Settings = {"size": 32, "set": [("batch_size", 16), ("accumulate", 2), ("min_area", 0.7)]}
# For each figure: its column, and the paper's unit if it is not ours.
COLUMNS = {
    "parameters": ("M parameters", 1e6),
    "multiply_adds": ("G multiply-adds", 1e9),
    "images_per_second": ("images/s", None),
    "milliseconds": ("CPU ms", None),
}


def protocol(size_class: str = "a") -> Settings:
    return PROTOCOL | dict(zip(REGULARISERS, BY_CLASS[size_class], strict=True))


@dataclass(kw_only=True)
class Table(Study):
    """One of the paper's tables, with each of our columns before the paper's."""

    source: str  # the paper's figures, in published/
    rows: list[str] = field(init=False)
    epochs: int = 300

    def __post_init__(self) -> None:
        rows = published(self.source)
        self.paper = {"+".join(filter(None, [r["model"], r.get("distill")])): r for r in rows}
        self.rows = list(self.paper)

    def settings(self, data: str, row: str) -> Settings:
        return protocol(self.paper[row]["class"]) | {"model": row}

    def measure(self, run: Run, settings: Settings) -> dict[str, Any]:
        return throughput(run)

    def table(self) -> list[dict[str, Any]]:
        rows = [self.row(name) for name in self.rows]
        self.sheet.table("results", rows)
        return rows

    def row(self, name: str) -> dict[str, Any]:
        paper, row, notes = self.paper[name], dict[str, Any](model=name), {}
        for data in self.shown_data:
            outcome = self.outcome(data, name)
            row |= accuracy(outcome, data)
            row[f"{data}, paper"], notes[data] = paper.get(data), outcome.problem
        ours = self.figures(name)
        for key, (column, unit) in COLUMNS.items():
            row[column] = ours[key] / unit if unit and key in ours else ours.get(key)
            row[f"{column}, paper"] = paper.get(key)
        return (
            row | self.more(ours, paper) | {"timed on": ours.get("timed_on"), "note": note(notes)}
        )

    def figures(self, name: str) -> dict[str, Any]:
        """Size and speed, from the first data set that the row was run on."""
        return next(filter(None, (self.measured(data, name) for data in self.shown_data)), {})

    def more(self, ours: dict[str, Any], paper: dict[str, Any]) -> dict[str, Any]:
        return {}
