"""The child process of `tracing`: converts FOLDER/model.keras to FOLDER/model.tflite."""

import os
import pickle
import shutil
import sys
import threading
from pathlib import Path

import keras
import tensorflow as tf


def _end_with_parent(folder: Path) -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _root(error: BaseException) -> BaseException:
    """Keras wraps an error once for each level of the model, with that level's whole config."""
    return _root(error.__context__) if error.__context__ else error


def main(folder: Path) -> None:
    # Both the pipe and the file come from the parent's live model, so their code is the caller's.
    objects, shape = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, args=[folder], daemon=True).start()
    model = keras.saving.load_model(folder / "model.keras", objects, compile=False, safe_mode=False)
    for layer in model._flatten_layers():
        layer.dtype_policy = "float32"
    function = tf.function(lambda pixels: model(pixels, training=False), autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec((1, *shape), tf.float32, "pixels"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph])
    (folder / "model.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except Exception as error:
        sys.exit(f"cause: {_root(error)}")
    os._exit(0)  # unloading TensorFlow takes a second
