"""Random crops, flips and colours for one uint8 image, and mixing for a batch."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from tflite_export.board.images import Resize

MARGIN = 1.25
WHOLE_VIEWS = 1 / 3
DIMMEST = 0.2  # the least factor on brightness, and on contrast
LUMA = np.array([0.299, 0.587, 0.114])
# The cross product with the grey axis, about which a hue shift turns.
TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


class WithMargin(Resize):
    """The rule for the copies that training crops are cut from, which are a little larger."""

    def apply(self, image: Image.Image) -> np.ndarray:
        scales = MARGIN * np.divide((self.width, self.height), image.size)
        scales = np.minimum(1, scales.max() if self.crop else scales)  # a crop keeps proportions
        width, height = np.ceil(np.multiply(scales, image.size)).astype(int).tolist()
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def resized_crop(
    image: np.ndarray, shape: tuple[int, int], min_area: float, random: Generator
) -> np.ndarray:
    """Returns a training view for a model that sees the centre of a photo, in that shape.

    It has `min_area` to all of the area and about the model's proportions, cut down to what fits.
    """
    height, width = image.shape[:2]
    area, ratio = height * width, shape[1] / shape[0]
    if min_area < 1:
        area, ratio = random.uniform(min_area, 1) * area, ratio * (4 / 3) ** random.uniform(-1, 1)
    rows, columns = math.sqrt(area / ratio), math.sqrt(area * ratio)
    fit = min(1, height / rows, width / columns)
    return _cut(image, rows * fit, columns * fit, shape, random if min_area < 1 else None)


def stretched_crop(
    image: np.ndarray, shape: tuple[int, int], min_area: float, random: Generator
) -> np.ndarray:
    """Returns a training view for a model that sees the whole photo, stretched to that shape.

    What decides the class may lie at the very edge, so a share of the views are the whole photo.
    The others have `min_area` to all of its area, and about its proportions.
    """
    height, width = image.shape[:2]
    if min_area == 1 or random.random() < WHOLE_VIEWS:
        return cv2.resize(image, shape[::-1])
    area, ratio = random.uniform(min_area, 1), (4 / 3) ** random.uniform(-1, 1)
    rows, columns = min(1, math.sqrt(area / ratio)), min(1, math.sqrt(area * ratio))
    return _cut(image, rows * height, columns * width, shape, random)


def _cut(
    image: np.ndarray, rows: float, columns: float, shape: tuple[int, int], random: Generator | None
) -> np.ndarray:
    """Resizes a part of that many rows and columns, from a random place or else the centre."""
    rows, columns = max(1, round(rows)), max(1, round(columns))
    spare = image.shape[0] - rows, image.shape[1] - columns
    top, left = (int(random.integers(room + 1)) if random else room // 2 for room in spare)
    return cv2.resize(image[top : top + rows, left : left + columns], shape[::-1])


def flip(image: np.ndarray) -> np.ndarray:
    return cv2.flip(image, 1)


def recolour(
    image: np.ndarray,
    brightness: float = 1,
    contrast: float = 1,
    saturation: float = 1,
    hue: float = 0,
) -> np.ndarray:
    """Applies three factors, and a hue shift in turns. All are linear, so they take one pass."""
    cosine, sine = math.cos(2 * math.pi * hue), math.sin(2 * math.pi * hue)
    rotation = cosine * np.eye(3) + sine * TURN + (1 - cosine) / 3
    matrix = np.empty((3, 4), np.float32)
    matrix[:, :3] = (
        brightness * contrast * rotation @ (saturation * np.eye(3) + (1 - saturation) * LUMA)
    )
    matrix[:, 3] = brightness * (1 - contrast) * (LUMA @ cv2.mean(image)[:3])
    return cv2.transform(image, matrix)


def jitter(image: np.ndarray, limits: tuple[float, ...], random: Generator) -> np.ndarray:
    """Recolours at random, within `limits` for brightness, contrast, saturation and hue."""
    return recolour(image, *(random.uniform(-1, 1, 4) * limits + (1, 1, 1, 0)))


def dim(image: np.ndarray, random: Generator) -> np.ndarray:
    """Lowers brightness and contrast at random, as dusk or haze does, and seldom only a little."""
    return recolour(image, *DIMMEST ** np.sqrt(random.random(2)))


def mixup(images: np.ndarray, share: float) -> float:
    """Blends each image, in place, with its mirror in the batch. Returns the share it keeps."""
    rows = images.reshape(len(images), -1)
    rows[:] = cv2.addWeighted(rows, share, rows[::-1], 1 - share, 0)
    return share


def cutmix(images: np.ndarray, share: float, random: Generator) -> float:
    """Pastes in a box from each image's mirror in the batch. Returns the share left uncovered."""
    sides = np.array(images.shape[1:3])
    centre, half = random.uniform(0, sides), sides * math.sqrt(1 - share) / 2
    (top, left), (bottom, right) = np.clip(
        np.rint([centre - half, centre + half]), 0, sides
    ).astype(int)
    images[:, top:bottom, left:right] = images[::-1, top:bottom, left:right]
    return float(1 - (bottom - top) * (right - left) / sides.prod())
