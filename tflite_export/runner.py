"""Classifies images with a .tflite file from keras-mixers. Copy it to the board with the model.

    pip install numpy pillow ai-edge-litert
    python runner.py model.tflite photo.jpg folder/ [--json]
    python runner.py model.tflite --benchmark
    python runner.py candidates/ --benchmark

From a camera loop: `Classifier("model.tflite").predict(rgb_array)`.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import importlib.util
import json
import math
import os
import platform
import re
import statistics
import sys
import time
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

FORMAT_VERSION = 1
METADATA_NAME = "metadata.json"
MAX_PIXELS = 400_000_000
ORIENTATION = 0x0112  # EXIF's tag
SCRIPTS = {"classification": "runner.py", "detection": "detector.py"}
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
# HEIC is listed so that such photos are named as unreadable instead of being passed over.
SUFFIXES = re.compile(r"\.(jpe?g?|jfif|png|webp|bmp|gif|tiff?|p[bgpn]m|avif|hei[cf])$", re.I)

# Pillow warns past its limit and refuses past twice that.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class InputError(ValueError):
    """A file or an argument that cannot be used. The message names it and says why."""


class Resize(NamedTuple):
    """The centre of a photo, `crop` of the largest part that has this shape, at this size."""

    height: int
    width: int
    crop: float = 1.0
    resample: str = "bilinear"

    @property
    def side(self) -> int:
        """The short side below which a photo has too few pixels for this rule."""
        return math.ceil(max(self.height, self.width) / self.crop)


class Prediction(NamedTuple):
    label: str
    score: float


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def is_image(name: str) -> bool:
    return not is_hidden(name) and SUFFIXES.search(name) is not None


def find_images(folder: str | Path) -> list[str]:
    """Every image under a folder, in a fixed order."""

    def fail(error: OSError) -> None:
        raise error

    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link that leads back up
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        found += [os.path.join(parent, name) for name in sorted(names) if is_image(name)]
    return found


def open_image(source: Any, side: int) -> Image.Image:
    """A path, Pillow image or uint8 array as upright RGB, with anything transparent on white.

    A large JPEG is decoded at a reduced scale that leaves it at least `side` pixels each way.
    """
    if isinstance(source, np.ndarray):
        if (
            source.dtype != np.uint8
            or not source.size
            or source.ndim < 2
            or source.shape[2:] not in ((), (3,))
        ):
            raise InputError(
                "an image array must be uint8 and shaped (height, width, 3) in RGB order or "
                f"(height, width), not {source.dtype} {source.shape}"
            )
        return _rgb(Image.fromarray(source))
    if isinstance(source, Image.Image):
        return _rgb(ImageOps.exif_transpose(source))
    with _reading(source) as image:
        image.draft(None, (side, side))
        return _rgb(ImageOps.exif_transpose(image))


def image_shape(source: Any) -> tuple[int, int]:
    """The upright height and width of what `open_image` takes, without decoding it."""
    if isinstance(source, np.ndarray):
        return source.shape[0], source.shape[1]
    if isinstance(source, Image.Image):
        is_turned = source.getexif().get(ORIENTATION) in (5, 6, 7, 8)
        return source.size if is_turned else source.size[::-1]
    with _reading(source) as image:
        return image_shape(image)


@contextlib.contextmanager
def _reading(path: Any) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: not an image in {', '.join(FORMATS)} format") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if "transparency" in image.info or image.mode.endswith("A"):
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def load_image(source: Any, rule: Resize) -> np.ndarray:
    """The pixels that a model sees. Evaluation, calibration and the board all come through here."""
    shape = (rule.height, rule.width, 3)
    if isinstance(source, np.ndarray) and (source.shape, source.dtype, rule.crop) == (
        shape,
        np.uint8,
        1,
    ):
        return source
    image = open_image(source, rule.side)
    scale = rule.crop * min(image.width / rule.width, image.height / rule.height)
    left = max(0, (image.width - scale * rule.width) / 2)
    top = max(0, (image.height - scale * rule.height) / 2)
    box = (left, top, image.width - left, image.height - top)
    resample = getattr(Image, rule.resample.upper())
    return np.asarray(image.resize((rule.width, rule.height), resample, box))


def probabilities(outputs: np.ndarray, are_logits: bool = True) -> np.ndarray:
    """Outputs as one probability for each class. A single output is the second class's."""
    if outputs.shape[-1] == 1:
        outputs = np.concatenate([0 * outputs if are_logits else 1 - outputs, outputs], -1)
    if not are_logits:
        return outputs
    powers = np.exp(outputs - outputs.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def quantized(values: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    """As the tensor with those details holds them."""
    scale, zero = tensor["quantization"]
    if not scale:
        return np.asarray(values, np.float32)
    if values.dtype == np.uint8:  # pixels have scale 1 and zero point -128: flip the top bit
        return (values ^ 0x80).view(np.int8)
    return np.rint(values / scale + zero).clip(-128, 127).astype(np.int8)


def dequantized(values: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    scale, zero = tensor["quantization"]
    return (np.asarray(values, np.float32) - zero) * scale if scale else values


def read_metadata(path: str | Path, task: str | None = None) -> dict[str, Any]:
    """What the file says about itself, from the zip archive that follows the network."""
    try:
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read(METADATA_NAME))
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError(f"{path}: truncated, or not a .tflite file from keras-mixers") from None
    return checked_metadata(path, metadata, task)


def checked_metadata(path: str | Path, metadata: Any, task: str | None = None) -> dict[str, Any]:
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


def find_runtime() -> str:
    if importlib.util.find_spec("ai_edge_litert"):
        return "ai_edge_litert"
    if not importlib.util.find_spec("tflite_runtime"):
        raise InputError("no runtime is installed: pip install ai-edge-litert")
    if not np.__version__.startswith("1."):
        raise InputError(
            "tflite-runtime needs NumPy 1: pip install 'numpy<2', or use ai-edge-litert"
        )
    return "tflite_runtime"


class Network:
    """A .tflite file, or its bytes, with one input."""

    metadata: Mapping[str, Any] = {}

    def __init__(self, path: str | Path | bytes, threads: int | None = None) -> None:
        source = {"model_content": path} if isinstance(path, bytes) else {"model_path": str(path)}
        self.runtime = find_runtime()
        module = importlib.import_module(f"{self.runtime}.interpreter")
        try:
            with quiet():
                self.interpreter = module.Interpreter(**source, num_threads=threads or cores())
                self.interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            name = source.get("model_path", "the converted model")
            oldest = self.metadata.get("min_runtime_version")
            needs = f"\nUnless it is damaged, it needs version {oldest} or later" if oldest else ""
            raise InputError(f"{name!s}: {self.runtime} cannot load it: {error}{needs}") from None
        self.input = self.interpreter.get_input_details()[0]
        self.outputs = self.interpreter.get_output_details()

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """The outputs for uint8 pixels that are already at the network's size."""
        return self.invoke(pixels[None])[0][0]

    def invoke(self, values: np.ndarray) -> list[np.ndarray]:
        """Every output, for the whole input tensor."""
        self.interpreter.set_tensor(self.input["index"], quantized(values, self.input))
        self.interpreter.invoke()
        return [dequantized(self.interpreter.get_tensor(o["index"]), o) for o in self.outputs]

    def run_all(self, images: Iterable[np.ndarray]) -> np.ndarray:
        return np.stack([self.run(pixels) for pixels in images])

    def delegation(self) -> tuple[int, list[str]]:
        """How many XNNPACK partitions run, and which operations run outside them."""
        # Delegate nodes come last, so they replace the operations that they took over.
        operations = self.interpreter._get_ops_details()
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
        partitions, outside = self.delegation()
        took = (
            "none" if not partitions else f"all but {len(outside)} operations" if outside else "all"
        )
        return f"{self.runtime.replace('_', '-')}; XNNPACK took {took} of the model"


class Classifier(Network):
    """A network that resizes photos and names classes as its metadata says."""

    def __init__(self, path: str | Path, threads: int | None = None) -> None:
        self.describe_as(read_metadata(path, "classification"))
        super().__init__(path, threads)

    def describe_as(self, metadata: dict[str, Any]) -> None:
        self.metadata, self.labels = metadata, list(metadata["labels"])
        self.resize, self.are_logits = Resize(**metadata["resize"]), metadata["output"] == "logits"

    def scores(self, image: Any) -> np.ndarray:
        """A probability for each of `labels`, for a path, a Pillow image or an RGB uint8 array."""
        return probabilities(self.run(load_image(image, self.resize)), self.are_logits)

    def predict(self, image: Any) -> Prediction:
        return best(self.labels, self.scores(image))

    def print_answers(self, paths: Iterable[str], as_json: bool) -> None:
        print_predictions(self.predict, paths, as_json)


def best(labels: Sequence[str], scores: np.ndarray) -> Prediction:
    return Prediction(labels[int(scores.argmax())], float(scores.max()))


def cores() -> int:
    return min(4, os.cpu_count() or 1)


def latencies(
    networks: Sequence[Network], seconds: float = 1.0, image: np.ndarray | None = None
) -> list[float]:
    """Each network's median milliseconds. They take turns, so that they share any disturbance."""
    random = np.random.default_rng(0)
    frames = [random.integers(0, 256, network.input["shape"][1:], np.uint8) for network in networks]
    frames = frames if image is None else [image] * len(networks)
    times: list[list[float]] = [[] for _ in networks]
    end = time.perf_counter() + seconds
    while len(times[0]) < 9 or time.perf_counter() < end:
        for network, frame, record in zip(networks, frames, times):  # noqa: B905 (Python 3.9)
            network.run(frame)  # refills the caches after the others' turns
            for _ in range(3):
                start = time.perf_counter()
                network.run(frame)
                record.append(time.perf_counter() - start)
    return [1000 * statistics.median(record) for record in times]


def benchmark(
    path: str | Path, threads: int | None = None, kind: Any = Network
) -> list[dict[str, float]]:
    """The latency with 1 to `threads` threads."""
    counts = range(1, (threads or cores()) + 1)
    return [{"threads": n, "milliseconds": latencies([kind(path, n)])[0]} for n in counts]


def time_candidates(folder: Path, threads: int | None) -> Path:
    """Times each file of `keras-mixers candidates`, and writes what `search --latencies` reads."""
    times = {}
    for path in sorted(p for p in folder.glob("*.tflite") if not is_hidden(p.name)):
        network = Classifier(path, threads)
        times[path.stem] = latencies([network], 0.5)[0]
        print(f"{path.stem}\t{times[path.stem]:.3f} ms", file=sys.stderr)
    if not times:
        raise InputError(f"{folder}: no .tflite files in this folder")
    board = f"{platform.node()} ({platform.machine()}, {network.runtime.replace('_', '-')})"
    content = {"machine": board, "threads": threads or cores(), "milliseconds": times}
    draft = folder / ".latencies.json"
    draft.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1))
    return draft.replace(folder / "latencies.json")


def print_predictions(
    predict: Callable[[str], Prediction], paths: Iterable[str], as_json: bool
) -> None:
    def rows(file: str) -> list[dict[str, Any]]:
        label, score = predict(file)
        return [{"file": file, "label": label, "score": round(score, 4)}]

    print_rows(rows, "{file}\t{label}\t{score:.4f}", paths, as_json)


def print_rows(
    answer: Callable[[str], list[dict[str, Any]]], line: str, paths: Iterable[str], as_json: bool
) -> None:
    """For files and folders. An unreadable file does not keep the others from an answer."""
    rows, problems = [], []
    for path in paths:
        files = find_images(path) if os.path.isdir(path) else [path]
        if not files:
            problems.append(f"{path}: no images in this folder")
        for file in files:
            try:
                found = answer(file)
            except InputError as error:
                problems.append(str(error))
                continue
            rows += found
            for row in () if as_json else found:
                print(line.format(**row))
    if as_json:
        print(json.dumps(rows, indent=1))
    if problems:
        raise InputError("\n".join(problems))


def print_any_name() -> None:
    """A file name that the terminal's encoding lacks is escaped, not fatal."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main(kind: Any = Classifier, about: str | None = __doc__) -> None:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", help="a .tflite file, or a folder of candidates to time")
    parser.add_argument("images", nargs="*", help="image files or folders")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--threads", type=positive, help="default: one for each core, up to 4")
    parser.add_argument("--benchmark", action="store_true", help="time 1 to --threads threads")
    args = parser.parse_intermixed_args()
    if bool(args.images) == args.benchmark:
        parser.error("give either images or --benchmark")
    print_any_name()
    try:
        if args.benchmark and os.path.isdir(args.model):
            return print(time_candidates(Path(args.model), args.threads))
        model = kind(args.model, args.threads)
        print(model.describe(), file=sys.stderr)
        if args.benchmark:
            rows = benchmark(args.model, args.threads, kind)
            lines = ("threads: {threads}\t{milliseconds:.2f} ms".format(**row) for row in rows)
            print(json.dumps(rows, indent=1) if args.json else "\n".join(lines))
        else:
            model.print_answers(args.images, args.json)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
