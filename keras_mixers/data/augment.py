"""Random crops, flips and colours for one uint8 image, and mixing for a batch."""

import math

import cv2
import numpy as np
from numpy.random import Generator

LUMA = np.array([0.299, 0.587, 0.114])
# The cross product with the grey axis, about which a hue shift turns.
TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def resized_crop(image: np.ndarray, size: int, min_area: float, random: Generator) -> np.ndarray:
    """A part with `min_area` to all of the area and sides within 3:4, cut down to what fits."""
    height, width = image.shape[:2]
    if min_area == 1:
        rows = columns = min(height, width)
        top, left = (height - rows) // 2, (width - columns) // 2
    else:
        area, ratio = random.uniform(min_area, 1) * height * width, (4 / 3) ** random.uniform(-1, 1)
        rows, columns = math.sqrt(area / ratio), math.sqrt(area * ratio)
        fit = min(1, height / rows, width / columns)
        rows, columns = max(1, round(rows * fit)), max(1, round(columns * fit))
        top, left = (
            int(random.integers(height - rows + 1)),
            int(random.integers(width - columns + 1)),
        )
    return cv2.resize(image[top : top + rows, left : left + columns], (size, size))


def flip(image: np.ndarray) -> np.ndarray:
    return cv2.flip(image, 1)


def recolour(
    image: np.ndarray,
    brightness: float = 1,
    contrast: float = 1,
    saturation: float = 1,
    hue: float = 0,
) -> np.ndarray:
    """Three factors and a hue shift in turns. All are linear, so they take one pass."""
    cosine, sine = math.cos(2 * math.pi * hue), math.sin(2 * math.pi * hue)
    rotation = cosine * np.eye(3) + sine * TURN + (1 - cosine) / 3
    matrix = np.empty((3, 4), np.float32)
    matrix[:, :3] = (
        brightness * contrast * rotation @ (saturation * np.eye(3) + (1 - saturation) * LUMA)
    )
    matrix[:, 3] = brightness * (1 - contrast) * (LUMA @ cv2.mean(image)[:3])
    return cv2.transform(image, matrix)


def jitter(image: np.ndarray, limits: tuple[float, ...], random: Generator) -> np.ndarray:
    """`limits` are for brightness, contrast, saturation and hue."""
    return recolour(image, *(random.uniform(-1, 1, 4) * limits + (1, 1, 1, 0)))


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
