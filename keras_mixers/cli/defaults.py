"""The help for each training option, with the default that will really apply.

A task chooses many defaults from the model and the data, so `Recipe`'s own are not those that a
user gets. The tasks load Keras and `--help` must not, so they are put into words here, and a test
compares the two.
"""

import re

from keras_mixers.recipe import Recipe

GENTLE = "ImageNet's weights, unless --learning-rate is given"
GROWS = f"from 1,000 photos at 192 px or more, with {GENTLE}"
CHOSEN = {
    "size": (
        "the photos' own, up to 224, and at least 128 with ImageNet's weights; "
        "up to 640 for Mask R-CNN"
    ),
    "epochs": (
        "4 from ImageNet's weights, 12 from ours, else 30; more for few photos. "
        "2,000 steps for Mask R-CNN"
    ),
    "learning_rate": (
        "0.00025 from ImageNet's weights and 0.001 from ours; from scratch 0.0005, or 0.001 up "
        "to 64 px; 0.002 for Mask R-CNN"
    ),
    "backbone_rate": "0.1 if pretrained, else 1",
    "frozen_stages": "2 with published weights or a pretrained Mask R-CNN, else 0",
    "frozen_norms": f"on for a pretrained Mask R-CNN, and for a classifier with {GENTLE}",
    "frozen_depthwise": f"on for a classifier with {GENTLE}",
    "solve_last_layer": f"on for a classifier with our weights, or with {GENTLE}",
    "balance": "on if one class is over three times as large as another, else off",
    "fewest_steps": "25, or 250 for Mask R-CNN; 1 with --epochs",
    "batch_size": "32, or 8 for Mask R-CNN",
    "min_area": "0.35, or 0.6 up to 64 px or from published weights; 0.5 for Mask R-CNN",
    "jitter": "0.1 0.1 0.1 0 from published weights, else 0.2 0.2 0.1 0",
    "dim": (
        "0.1 from 1,000 photos, or 0.2 from 200 with ImageNet's weights, above 64 px, "
        "unless --jitter or --levels keeps brightness"
    ),
    "early_size": f"about 0.7 of --size {GROWS}",
    "early_epochs": f"0.6 of --epochs {GROWS}",
    "mosaic": "0.75 for small objects if pretrained, else 0",
    "clip_norm": "none, or 10 for Mask R-CNN's light heads",
    "mixed_precision": "mixed_bfloat16 on a GPU or a CPU that has it, else float32",
}
# What a field's description says of its default, which the words above replace.
OWN_DEFAULT = re.compile(r" ?\(default: .*\)|^default: .*|; \d+ if pretrained|; less for small.*")


def help_for(name: str) -> str:
    """Returns the help for the option that sets that field of `Recipe`."""
    field = Recipe.model_fields[name]
    if name in CHOSEN:
        return f"{OWN_DEFAULT.sub('', str(field.description))} (default: {CHOSEN[name]})".lstrip()
    default = "" if field.default in (None, {}, []) else f" (default: {field.default})"
    return f"{field.description}{default}"
