"""Compares rules for CFConv's choice of group, from the same weights on the same batches.

python benchmarks/group_choice.py CIFAR10_FOLDER
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from keras_mixers.runtime import load_keras

load_keras()

import keras
from keras import ops

from keras_mixers.data.prepared import prepare
from keras_mixers.data.sources import open_data
from keras_mixers.layers import CFConv
from keras_mixers.recipe import Recipe
from keras_mixers.reporting.text import percent, table
from keras_mixers.training.building import build_for
from keras_mixers.training.classification import Classification
from keras_mixers.training.fit import fit
from tflite_export.inference import predict
from tflite_export.runner import Resize

# The steps for which the choice is open, and the lead in mean γ that changes it.
RULES = {"every step": (10**9, 0), "margin of 0.005": (10**9, 0.005), "first 20 steps": (20, 0)}


def chooser(open_steps, margin, changes):
    def choose(self):
        means = ops.stack([ops.mean(norm.gamma) for norm in self.norms])
        lead = ops.max(means) - ops.take(means, ops.cast(self.chosen, "int32"))
        change = ops.logical_and(lead > margin, self.steps < open_steps)
        self.chosen.assign(ops.where(change, ops.cast(ops.argmax(means)), self.chosen.value))
        self.steps.assign(self.steps + 1)
        changes.assign(changes + ops.cast(change))

    return choose


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    recipe = Recipe(
        model="cfnet_a",
        size=32,
        epochs=args.epochs,
        batch_size=128,
        min_area=0.6,
        learning_rate=2e-3,
    )
    data, rows = prepare(open_data(args.data), Resize(32, 32), 0.1, 0), []
    for name, rule in RULES.items():
        changes = keras.Variable(0.0, trainable=False)
        CFConv._choose = chooser(*rule, changes)
        learner = partial(build_for, recipe, data.classes)
        model = learner()
        with tempfile.TemporaryDirectory() as folder:
            fit(
                Classification(model, recipe, data),
                learner,
                Path(folder, "checkpoint.npz"),
                started=0,
            )
        right = predict(model, data.validation).argmax(-1) == data.validation.labels
        rows.append([name, int(changes.numpy()), percent(right.mean())])
    print(table(["rule", "changes, in 18 layers", "validation accuracy"], rows))


if __name__ == "__main__":
    main()
