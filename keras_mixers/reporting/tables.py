"""A table as a CSV and a Markdown file."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_mixers.reporting.text import table
from tflite_export.files import replacing


def write_table(
    stem: Path, headers: Sequence[str], rows: Sequence[Sequence[Any]], caption: str = ""
) -> None:
    """Text stays text in both. A missing figure is None."""
    with (
        replacing(stem.with_suffix(".csv")) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        csv.writer(file).writerows([*map(_for_spreadsheets, row)] for row in [headers, *rows])
    escaped = [[*map(_for_markdown, row)] for row in [headers, *rows]]
    with replacing(stem.with_suffix(".md")) as draft:
        text = f"{_for_markdown(caption)}\n\n{table(escaped[0], escaped[1:])}\n"
        draft.write_text(text.lstrip("\n"), "utf-8")


def _for_spreadsheets(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(tuple("=+-@\t\r")) else value
    return round(value, 4) if isinstance(value, float) else value


def _for_markdown(value: Any) -> Any:
    if isinstance(value, str):
        return re.sub(r"[\\|<>\[*`&]", r"\\\g<0>", " ".join(value.split()))
    return value
