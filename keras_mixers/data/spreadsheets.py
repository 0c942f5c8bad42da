"""A CSV of file names and labels, as spreadsheets save it."""

import csv
import io
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from keras_mixers.data.dataset import Dataset, listed
from keras_mixers.data.folders import SPLITS, from_files
from tflite_export.errors import InputError
from tflite_export.runner import find_images, is_image

SUFFIXES = ".csv", ".tsv"
DELIMITERS = "\t;,"
MAX_BYTES = 2**30
COLUMNS = {
    "file": (
        "file",
        "filename",
        "filepath",
        "path",
        "image",
        "imagename",
        "imagepath",
        "imageid",
        "id",
    ),
    "label": ("label", "labels", "class", "classname", "category", "target"),
    "split": ("split", "subset", "set"),
}


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**30} GiB")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f'{path}: not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8"'
        ) from None


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Each row that has anything in it, with its line's number. Cells are stripped."""
    text = unicodedata.normalize("NFC", read_text(path))
    first = next((line for line in io.StringIO(text) if {*line} & {*DELIMITERS}), "")
    delimiter = max(DELIMITERS, key=first.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None
    return [(line, cells) for line, cells in rows if any(cells) and cells[0] != "sep="]


def read_spreadsheet(path: Path) -> Dataset:
    rows = read_rows(path)
    start = next((i for i, (_, cells) in enumerate(rows[:10]) if any(map(is_image, cells))), 0)
    if start and {*map(_key, rows[start - 1][1])} & {*COLUMNS["label"]}:
        rows = rows[start - 1 :]  # without any title above the header
    has_header = bool(rows) and not any(map(is_image, rows[0][1]))
    if len(rows) <= has_header:
        raise InputError(f"{path}: it lists no images")
    columns = _columns(path, rows[0][1] if has_header else [], rows[has_header][1])
    width, locate = len(rows[0][1]), _Locator(path.parent)
    seen: dict[str, tuple[int, str, str]] = {}
    for line, cells in rows[has_header:]:
        try:
            if any(cells[width:]):
                raise ValueError("it has more cells than the first row. Is a separator unquoted?")
            row = {name: (cells + [""] * width)[index] for name, index in columns.items()}
            file, entry = locate(row["file"]), (line, *_label_and_split(row))
            if (earlier := seen.setdefault(file, entry))[1:] != entry[1:]:
                raise ValueError(f"line {earlier[0]} gives {row['file']} another label or split")
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    found: dict[str, dict[str, list[str]]] = {}
    for file, (_, label, split) in sorted(seen.items()):
        found.setdefault(split, {}).setdefault(label, []).append(file)
    dataset = from_files(str(path), found)
    _require_one_spelling(path, dataset.classes)
    return dataset


def _columns(path: Path, header: list[str], example: list[str]) -> dict[str, int]:
    """By their names, or else by what they hold."""
    names = [*map(_key, header)]
    found = {
        role: names.index(matches[0])
        for role, known in COLUMNS.items()
        if (matches := [name for name in known if name in names])
    }
    if len(images := [i for i, cell in enumerate(example) if is_image(cell)]) == 1:
        found["file"] = images[0]
    if not header and len(example) == 3 and example[2].lower() in SPLITS:
        found["split"] = 2
    rest = [i for i, cell in enumerate(header or example) if cell and i not in found.values()]
    if "label" not in found and len(rest) == 1:
        found["label"] = rest[0]
    if names.count("label") > 1 or not {"file", "label"} <= found.keys():
        raise InputError(
            f"{path}: it needs one column named file and one named label, "
            f"and its first row has {listed(header or example)}"
        )
    return found


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _label_and_split(row: dict[str, str]) -> tuple[str, str]:
    if not row["label"] or min(row["label"]) < " ":
        raise ValueError(f"{row['file']} needs a label, without line breaks or control characters")
    if (split := row.get("split", "train").lower()) not in SPLITS:
        raise ValueError(f"the split must be train, validation or test, not {split!r}")
    return row["label"], SPLITS[split]


def _require_one_spelling(path: Path, classes: Sequence[str]) -> None:
    """Single letters are spared: their case can be the very thing to learn."""
    spellings: dict[str, str] = {}
    for name in classes:
        if len(name) > 1 and (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(f"{path}: the labels {other!r} and {name!r} differ only in case")


class _Locator:
    """Finds a path from the folder, or else the one image below it with that name or stem."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.index = folder, cache(self._index)

    def __call__(self, name: str) -> str:
        path = self.folder / name.replace("\\", "/")
        if path.is_file():
            return str(path)
        matches = self.index().get(path.name, [])
        if len(matches) != 1:
            raise ValueError(
                f"{name!r} could be {listed(matches, ' or ', 3)}"
                if matches
                else f"no image {name!r} in {self.folder}"
            )
        return matches[0]

    def _index(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for file in find_images(self.folder):
            path = Path(unicodedata.normalize("NFC", file))
            for key in path.name, path.stem:
                index.setdefault(key, []).append(file)
        return index
