"""Boxes and masks, drawn on their photo."""

from collections.abc import Sequence

import numpy as np
from faster_coco_eval import mask as rle
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFont

from keras_mixers.data.scenes import Scene, rectangle, run_lengths
from tflite_export.detector import Detection, clip

COLOURS = [tuple(round(255 * v) for v in colormaps["tab10"](index)[:3]) for index in range(10)]


def draw(photo: Image.Image, found: Sequence[Detection], labels: Sequence[str]) -> Image.Image:
    """The photo may be a scaled copy of the one that they were found in."""
    picture, line = photo.copy(), max(1, round(max(photo.size) / 400))
    pen = ImageDraw.Draw(picture)
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 9 + 3 * line)
    colours = [COLOURS[labels.index(one.label) % len(COLOURS)] for one in found]
    for one, colour in zip(found, colours, strict=True):
        shade = Image.fromarray(one.mask * np.uint8(120))
        picture.paste(colour, mask=shade.resize(photo.size, Image.Resampling.BILINEAR))
    for one, colour in reversed([*zip(found, colours, strict=True)]):  # the surest on top
        box = [value * photo.width / one.photo[1] for value in one.box]
        caption = one.label + f" {one.score:.0%}" * (one.score < np.inf)
        corner = box[0] + line, max(0, box[1] - font.size)
        pen.rectangle(box, outline=colour, width=line)
        pen.rectangle(pen.textbbox(corner, caption, font, stroke_width=1), colour)
        pen.text(corner, caption, "white", font)
    return picture


def as_detections(scene: Scene, labels: Sequence[str]) -> list[Detection]:
    """The annotated objects, to be drawn without a score."""
    found, shape = [], (scene.height, scene.width)
    for one in scene.instances:
        mask = rle.decode(run_lengths(one.outline or rectangle(one.box), *shape)) > 0
        left, top, right, bottom = clip(np.array(one.box), shape).tolist()
        cutout = mask[int(top) : int(bottom) + 1, int(left) : int(right) + 1].copy()
        name = labels[one.label]
        found.append(Detection(name, np.inf, (left, top, right, bottom), cutout, shape))
    return found
