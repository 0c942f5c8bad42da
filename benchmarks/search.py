"""A search with a third of MobileNetV4-Conv-S's latency, beside that model whole and shrunk.

python benchmarks/search.py DATA --out FOLDER [--minutes M] [--no-pretrained]

The whole model has its default run. The shrunken one is the control: it has the largest size that
fits the budget, and trains for as long as the search. Those two run at once, each on half of the
cores, so the search times its candidates on a busy machine. The last two columns time every file
again, side by side, on one thread.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from _timing import COMMAND, run

from keras_mixers.cli import as_command
from keras_mixers.reporting.text import percent, table
from keras_mixers.runtime import load_keras
from keras_mixers.training.run import Run
from tflite_export.board.network import Network, latencies

load_keras()

from keras_mixers.search.latency.shortlist import shortlist
from keras_mixers.search.latency.space import at_each_size
from keras_mixers.search.latency.stopwatch import Stopwatch

PACE_CHECKS = 30  # so that the budget is a third of an idle machine's time, even on a shared host

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", default=20)
    parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    start = [] if options.pretrained else ["--no-pretrained"]

    cores = sorted(os.sched_getaffinity(0))

    def job(name, own_cores, command, *more):
        pinned = "taskset", "-c", ",".join(map(str, own_cores))
        run(*pinned, *COMMAND, command, options.data, "--out", options.out / name, *start, *more)
        return Run(options.out / name)

    with as_command():
        runs = [job("whole", cores, "train", "--size", 224)]
        stopwatch = Stopwatch(len(runs[0].report["labels"]), None)
        ladder = at_each_size("mobilenetv4", (224, 224))
        stopwatch.measure(ladder[-1:])
        for _ in range(PACE_CHECKS):
            stopwatch.check_pace()
        budget, minutes = round(stopwatch[ladder[-1]] / 3, 3), ("--minutes", options.minutes)
        (largest,) = shortlist({"mobilenetv4": ladder}, budget, 1, stopwatch)
        with ThreadPoolExecutor() as pool:
            both = [
                pool.submit(job, "control", cores[::2], "train", "--size", largest.size, *minutes),
                pool.submit(job, "search", cores[1::2], "search", "--latency-ms", budget, *minutes),
            ]
        runs += [each.result() for each in both]
        times = latencies([Network(each.tflite_file, 1) for each in runs], 5)
        rows = [
            [
                r.folder.name,
                r.report["model"],
                r.report["size"],
                percent(r.report["accuracy"]),
                f"{ms:.3f}",
                percent(3 * ms / times[0]),
            ]
            for r, ms in zip(runs, times, strict=True)
        ]
        print(table(["run", "model", "pixels", "int8 accuracy", "ms", "of a third"], rows))
        print(f"\nThe budget was {budget} ms.", *runs[-1].report["search"]["reasons"], sep="\n")
