"""Times our int8 export beside the stock route: the plain model through tf.lite.TFLiteConverter.

python benchmarks/inference.py [--arm]
"""

import argparse
import contextlib
import io
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from _plain import plain

import keras_mixers
from keras_mixers.analysis import cost
from keras_mixers.models.scramble import scramble
from keras_mixers.reporting.text import table
from keras_mixers.training.norms import refresh_statistics
from tflite_export.runner import Network, Resize, latencies, quiet
from tflite_export.samples import patterns

ARM_COUNT = Path(__file__).parents[1] / "tools" / "arm-count"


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
    images = patterns(Resize(args.size, args.size), 4)
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for name in "cfnet_a", "efficientmixer", "mobilenetv2":
            stock = lifelike(plain(name, args.size), images)
            files[name, "stock"] = Path(folder, f"{name}.stock.tflite")
            stock_convert(stock, images, files[name, "stock"])
            if name in keras_mixers.list_models():
                ours = lifelike(
                    keras_mixers.build(name, input_shape=(args.size, args.size, 3)), images
                )
                assert abs(cost(ours).multiply_adds / cost(stock).multiply_adds - 1) < 0.01
                files[name, "ours"] = Path(folder, f"{name}.tflite")
                keras_mixers.export(ours, files[name, "ours"], calibration=images, verify=False)
        networks = [Network(path, threads=1) for path in files.values()]
        columns = {"host, ms": latencies(networks, seconds=10)}
        for cpu in ("cortex-a53", "cortex-a76") if args.arm else ():
            columns[f"{cpu}, M instructions"] = instructions(cpu, files.values())
    rows = []
    for index, (name, route) in enumerate(files):
        stock = [*files].index((name, "stock"))
        figures = [
            f"{values[index]:.2f}"
            + (f" ({values[stock] / values[index]:.2f}×)" if route == "ours" else "")
            for values in columns.values()
        ]
        partitions, outside = networks[index].delegation()
        rows.append([f"{name}, {route}", partitions, len(outside), *figures])
    print(table(["model", "XNNPACK partitions", "operations outside", *columns], rows))


if __name__ == "__main__":
    main()
