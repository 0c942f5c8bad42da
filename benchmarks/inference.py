"""Times our int8 export beside the stock route: the plain model through tf.lite.TFLiteConverter.

python benchmarks/inference.py [--arm]
"""

import argparse
import contextlib
import io
import subprocess
import tempfile
from pathlib import Path

from _plain import FORMS

import keras
import numpy as np
import tensorflow as tf

import keras_mixers
from keras_mixers.analysis import cost
from keras_mixers.models.scramble import scramble
from keras_mixers.reporting.text import table
from keras_mixers.training.norms import refresh_statistics
from tflite_export.runner import Network, Resize, latencies, quiet
from tflite_export.samples import patterns

ARM_COUNT = Path(__file__).parents[1] / "tools" / "arm-count"
OURS = "cfnet_a", "efficientmixer", "mobilenetv2", "mobilenetv4_conv_small", "fasternet_t0"


def lifelike(model, images):
    scramble(model)
    refresh_statistics(model, [image[None] for image in images[:2]])
    return model


def stock_convert(model, images, path):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        [image[None].astype(np.float32)] for image in images
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    with quiet(), contextlib.redirect_stdout(io.StringIO()):
        path.write_bytes(converter.convert())


def instructions(cpu, paths):
    lines = subprocess.check_output([ARM_COUNT, cpu, *paths], text=True).splitlines()
    return [float(line.split()[0]) for line in lines]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--arm", action="store_true", help="count instructions under emulation")
    args = parser.parse_args()
    images, shape = patterns(Resize(args.size, args.size), 4), (args.size, args.size, 3)
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for key, form in FORMS.items():
            pixels = keras.Input(shape, batch_size=1)
            stock, files[key] = (
                keras.Model(pixels, form(pixels)),
                Path(folder, f"{len(files)}.tflite"),
            )
            same = keras_mixers.build(key[0], input_shape=shape)
            assert abs(cost(stock).multiply_adds / cost(same).multiply_adds - 1) < 0.01
            stock_convert(lifelike(stock, images), images, files[key])
        for name in OURS:
            ours = lifelike(keras_mixers.build(name, input_shape=shape), images)
            files[name, "ours"] = Path(folder, f"{name}.tflite")
            keras_mixers.export(ours, files[name, "ours"], calibration=images, verify=False)
        networks = [Network(path, threads=1) for path in files.values()]
        columns = {"host, ms": latencies(networks, seconds=10)}
        for cpu in ("cortex-a53", "cortex-a76") if args.arm else ():
            columns[f"{cpu}, M instructions"] = instructions(cpu, files.values())
    rows = []
    for key in sorted(files):
        index, ours = [*files].index(key), [*files].index((key[0], "ours"))
        figures = [
            f"{values[index]:.2f}"
            + (f" ({values[index] / values[ours]:.2f}×)" if index != ours else "")
            for values in columns.values()
        ]
        partitions, outside = networks[index].delegation()
        rows.append([", ".join(key), partitions, len(outside), *figures])
    print(table(["model", "XNNPACK partitions", "operations outside", *columns], rows))


if __name__ == "__main__":
    main()
