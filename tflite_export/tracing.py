"""A Keras model on any backend as a float32 flatbuffer, by way of a TensorFlow child process."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import keras

from tflite_export.errors import ExportError


@contextmanager
def tracing(model: keras.Model) -> Iterator[Callable[[], bytes]]:
    """Starts the conversion and gives a function that waits for its result."""
    if importlib.util.find_spec("tensorflow") is None:
        raise ExportError("converting to .tflite needs TensorFlow: pip install tensorflow")
    environment = os.environ | {
        "KERAS_BACKEND": "tensorflow",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    with tempfile.TemporaryDirectory() as name, (Path(name) / "log").open("w") as log:
        folder = Path(name)
        command = [sys.executable, "-P", "-m", "tflite_export.tracer", name]
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
        ) as child:
            assert child.stdin is not None
            model.save(folder / "model.keras")  # while the child imports TensorFlow
            cloudpickle.dump((_custom_objects(model), model.input_shape[1:]), child.stdin)
            child.stdin.flush()
            yield lambda: _result(child, folder)


def _custom_objects(model: keras.Model) -> dict[str, Any]:
    """The classes and functions that the child needs, taken from the live model."""
    config = json.dumps(keras.saving.serialize_keras_object(model), default=str)
    layers = model._flatten_layers()
    used = [*map(type, layers), *(getattr(layer, "activation", None) for layer in layers)]
    registered = {
        name: item for name, item in keras.saving.get_custom_objects().items() if name in config
    }
    return registered | {
        keras.saving.get_registered_name(item): item
        for item in used
        if hasattr(item, "__name__") and item.__module__.partition(".")[0] != "keras"
    }


def _result(child: subprocess.Popen[bytes], folder: Path) -> bytes:
    if child.wait() != 0:
        log = (folder / "log").read_text(errors="replace").strip()
        cause = log.rpartition("cause: ")[2][:1500] if "cause: " in log else log[-1500:]
        raise ExportError(f"the converter failed (exit status {child.returncode}): {cause}")
    return (folder / "model.tflite").read_bytes()
