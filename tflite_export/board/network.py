"""Loading, running and timing a .tflite file."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tflite_export.board.runtimes import find_runtime, new_interpreter
from tflite_export.board.threads import cores, shared_out
from tflite_export.errors import InputError

FORMAT_VERSION = 2
METADATA_NAME = "metadata.json"
SCRIPTS = {"classification": "runner.py", "detection": "detector.py"}


class Network:
    """A .tflite file, or its bytes, with one input."""

    metadata: Mapping[str, Any] = {}

    def __init__(self, path: str | Path | bytes, threads: int | None = None) -> None:
        self.path, self.runtime = path, find_runtime()
        self.content = path if isinstance(path, bytes) else Path(path).read_bytes()
        self.most_threads = threads or cores()
        self.load(self.most_threads)

    def load(self, threads: int) -> None:
        """Makes the interpreter, to run on that many threads."""
        try:
            with quiet():
                self.interpreter = new_interpreter(self.runtime, self.content, threads)
        except (ValueError, RuntimeError) as error:
            name = "the converted model" if isinstance(self.path, bytes) else self.path
            oldest = self.metadata.get("min_runtime_version")
            needs = f"\nUnless it is damaged, it needs version {oldest} or later" if oldest else ""
            raise InputError(f"{name}: {self.runtime} cannot load it: {error}{needs}") from None
        self.threads = threads
        self.input = self.interpreter.get_input_details()[0]
        self.outputs = self.interpreter.get_output_details()

    def stream(self, frames: Iterable[Any], min_score: float | None = None) -> Iterator[Any]:
        """Yields what `predict` gives for each frame, in order, and works on a frame for each core.

        Args:
            frames: Any iterable of what `predict` takes, which may be endless. It is read a few
                frames ahead, so it must not write over an array that it has given.
            min_score: As for `predict`.

        Example:
            >>> for label, score in Classifier("model.tflite").stream(frames):
            ...     print(label, score)
        """
        options = {} if min_score is None else {"min_score": min_score}
        models = [type(self)(self.path, 1) for _ in range(self.most_threads)]

        def answer(model: Any, frame: Any) -> Any:
            return model.predict(frame, **options)

        return shared_out(answer, models, frames, is_live=True)

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the first output for one image of uint8 pixels, already at the network's size."""
        return self.invoke(pixels[None])[0][0]

    def invoke(self, values: np.ndarray) -> list[np.ndarray]:
        """Returns every output as floats, given the whole input tensor."""
        self.interpreter.set_tensor(self.input["index"], quantized(values, self.input))
        self.interpreter.invoke()
        return [dequantized(self.interpreter.get_tensor(o["index"]), o) for o in self.outputs]

    def run_all(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Returns `run`'s output for each image. It works on an image for each of its threads."""
        return np.stack([*shared_out(Network.run, self.copies, images)])

    @cached_property
    def copies(self) -> list[Network]:
        """The network on one thread, once for each of its threads."""
        return [Network(self.content, 1) for _ in range(self.most_threads)]

    def rehearse(self, image: np.ndarray | None) -> Callable[[], object]:
        """Returns the call to time: a run on that image if it has the input's size, or on noise."""
        noise = np.random.default_rng(0).integers(0, 256, self.input["shape"][1:], np.uint8)
        pixels = image if image is not None and image.shape == noise.shape else noise
        return lambda: self.run(pixels)

    def delegation(self) -> tuple[int, list[str]]:
        """Returns the number of XNNPACK partitions, and the operations that run outside them.

        LiteRT has no public way to list them. If its private one is gone, both are empty.
        """
        # Delegate nodes come last, so they replace the operations that they took over.
        operations: list[Any] = getattr(self.interpreter, "_get_ops_details", list)()
        makers = {tensor: op for op in operations for tensor in op["outputs"]}
        running, wanted = {}, [output["index"] for output in self.outputs]
        while wanted:
            op = makers.get(wanted.pop())
            if op is not None and op["index"] not in running:
                running[op["index"]] = op["op_name"]
                wanted.extend(op["inputs"])
        outside = sorted(name for name in running.values() if name != "DELEGATE")
        return len(running) - len(outside), outside

    def describe(self) -> str:
        """Names the runtime, and says how much of the model XNNPACK took if it can tell."""
        name, (partitions, outside) = self.runtime.replace("_", "-"), self.delegation()
        share = f"all but {len(outside)} operations" if outside else "all"
        took = f"; XNNPACK took {share if partitions else 'none'} of the model"
        return name + took if partitions or outside else name


def latencies(
    networks: Sequence[Network], seconds: float = 1.0, image: np.ndarray | None = None
) -> list[float]:
    """Returns each network's median milliseconds. They take turns, to share any disturbance.

    Each time is compared with the first network's in the same turn. On a machine whose speed comes
    and goes, separate medians could fall on either side of a change.
    """
    runs = [network.rehearse(image) for network in networks]
    times: list[list[float]] = [[] for _ in networks]
    end = time.perf_counter() + seconds
    while len(times[0]) < 9 or time.perf_counter() < end:
        for run, record in zip(runs, times):
            run()  # refills the caches after the others' turns
            for _ in range(3):
                start = time.perf_counter()
                run()
                record.append(time.perf_counter() - start)
    ratios = np.median(np.divide(times, times[0]), 1)
    return [1000 * statistics.median(times[0]) * float(ratio) for ratio in ratios]


def probabilities(outputs: np.ndarray, are_logits: bool = True) -> np.ndarray:
    """Converts outputs to a probability for each class. A single output is the second class's."""
    if outputs.shape[-1] == 1:
        outputs = np.concatenate([0 * outputs if are_logits else 1 - outputs, outputs], -1)
    if not are_logits:
        return outputs
    powers = np.exp(outputs - outputs.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def quantized(values: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    """Converts values to the type and scale of the tensor that has those details."""
    scale, zero = tensor["quantization"]
    if not scale:
        return np.asarray(values, np.float32)
    if tensor["dtype"] == np.uint8:
        return values
    if values.dtype == np.uint8:  # pixels have scale 1 and zero point -128: flip the top bit
        return (values ^ 0x80).view(np.int8)
    return np.rint(values / scale + zero).clip(-128, 127).astype(np.int8)


def dequantized(values: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    scale, zero = tensor["quantization"]
    return (np.asarray(values, np.float32) - zero) * scale if scale else values


def read_metadata(path: str | Path, task: str | None = None) -> dict[str, Any]:
    """Reads what a file says about itself, from the zip archive that follows its network."""
    try:
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read(METADATA_NAME))
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError(f"{path}: truncated, or not a .tflite file from keras-mixers") from None
    return checked_metadata(path, metadata, task)


def checked_metadata(path: str | Path, metadata: Any, task: str | None = None) -> dict[str, Any]:
    """Returns a file's metadata, unless it is not ours, is too new or is for another task."""
    if not isinstance(metadata, dict) or not isinstance(metadata.get("format_version"), int):
        raise InputError(f"{path}: not a file from keras-mixers")
    if metadata["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path}: made by a newer keras-mixers; use the runner.py that came with it"
        )
    own = metadata.setdefault("task", "classification")
    if task not in (None, own):
        raise InputError(f"{path}: a model for {own}, which {SCRIPTS[own]} runs")
    return metadata


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides what native libraries write to standard error."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
