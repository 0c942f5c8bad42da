"""EfficientMixer with its paper's optimiser, schedule and CIFAR-10 augmentation.

python recipes/efficientmixer.py DATA --out RUN

Unlike the paper, it holds out validation images and keeps the best epoch.
"""

import argparse
import logging

import keras_mixers
from keras_mixers.reporting.text import run_summary

PROTOCOL = {
    "batch_size": 32,
    "learning_rate": 1e-3,
    "final_learning_rate": 1e-5,
    "warmup": 0.05,
    "weight_decay": 0,
    "label_smoothing": 0.05,
    "min_area": 0.9,
    "randaugment": 10 / 3,  # 10 on the authors' scale of 30
    "jitter": (0.2, 0.3, 0.3, 0.2),
    "cutmix": 1,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", required=True)
    parser.add_argument("--model", default="efficientmixer")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("keras_mixers").setLevel(logging.INFO)
    print(run_summary(keras_mixers.train(**vars(parser.parse_args()), **PROTOCOL).report))
