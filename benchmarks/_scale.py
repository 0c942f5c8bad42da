"""One epoch, the export and an evaluation, on a data set and on one of ten times the size."""

import json
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from _timing import COMMAND

import numpy as np
from PIL import Image

from tflite_export import child

# A small model, so that the handling of the images is what shows.
MODEL = "--model=cfnet_a", "--variant=" + json.dumps({"width": 16, "depths": [1, 1, 1, 1]})


def ten_times(options):
    cases = [(_thumbnails, 1000, 32, count) for count in (10_000, 100_000)]
    cases += [(_large_photos, 2, 224, count) for count in (40, 400)]
    for write, classes, size, count in cases:
        with tempfile.TemporaryDirectory() as folder:
            data, run = Path(folder, "data"), Path(folder, "run")
            names = [data / str(index % classes) / f"{index}.jpg" for index in range(count)]
            # Apart, because a command's peak memory starts from that of the process that runs it.
            row = {"photos": count, "classes": classes, "pixels": child.call(partial(write, names))}
            train = "train", data, "--out", run, *MODEL, f"--size={size}", "--epochs=1"
            for command in train, ("evaluate", run / "model.tflite", data):
                row[f"{command[0]}, s"], row[f"{command[0]}, peak MB"] = _cost(command)
        yield row


def _cost(command):
    """Seconds, and the peak memory of its largest process."""
    start = time.perf_counter()
    with subprocess.Popen([*COMMAND, *command], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return round(time.perf_counter() - start, 1), round(usage.ru_maxrss / 1024)


def _thumbnails(paths):
    random = np.random.default_rng(0)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize((32, 32)).save(path)
    return "32×32"


def _large_photos(paths):
    """Twenty different ones with a sensor's noise, and links to them."""
    random, originals = np.random.default_rng(0), []
    noise = random.integers(0, 12, (6000, 8000, 1), np.uint8)
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < 20:
            picture = Image.fromarray(random.integers(0, 240, (6, 8, 3), np.uint8))
            Image.fromarray(picture.resize((8000, 6000), Image.BILINEAR) + noise).save(
                path, quality=90
            )
            originals.append(path)
        else:
            path.hardlink_to(originals[index % 20])
    return "8000×6000"
