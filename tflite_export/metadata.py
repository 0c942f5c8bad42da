"""What a .tflite file says about itself. `runner.read_metadata` reads it."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tflite_export.graph import Graph
from tflite_export.runner import FORMAT_VERSION, METADATA_NAME, Resize

# The quantiser does not update operator versions, so nothing older than what is tested is promised.
OLDEST_TESTED_RUNTIME = "2.14.0"


def describe(labels: Sequence[str], precision: str) -> dict[str, Any]:
    about = {"format_version": FORMAT_VERSION, "labels": list(labels), "input": "RGB, 0-255"}
    return about | {"precision": precision}


def describe_classifier(
    labels: Sequence[str], precision: str, resize: Resize, are_logits: bool
) -> dict[str, Any]:
    output = "logits" if are_logits else "probabilities"
    return describe(labels, precision) | {"resize": resize._asdict(), "output": output}


def write(path: Path, flatbuffer: bytes, metadata: dict[str, Any]) -> None:
    """The network, then a zip archive: LiteRT's own way to attach files, which runtimes ignore."""
    versions = [OLDEST_TESTED_RUNTIME, Graph(flatbuffer).metadata("min_runtime_version") or "0"]
    oldest = max(versions, key=lambda text: [*map(int, text.split("."))])
    text = json.dumps(metadata | {"min_runtime_version": oldest}, indent=1)
    path.write_bytes(flatbuffer)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(METADATA_NAME), text)
