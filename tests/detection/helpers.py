import json

import numpy as np
from PIL import Image, ImageDraw

# With gaps between the ids.
CATEGORIES = {3: ("<b>disc", (230, 40, 40)), 17: ("três", (40, 60, 230))}
BACKBONE = {"width": 8, "depths": [1, 1, 1, 1], "cmu_ratio": 0, "stem_stride": 4}
HEADS = {"pyramid_width": 16, "box_width": 32, "mask_width": 16, "mask_depth": 2, "detections": 6}
SHORT_RUN = {"model": "cfnet_a", "variant": BACKBONE, "detector": HEADS, "learning_rate": 0.01}


def random_boxes(random, count, side=128, least=2):
    corners = random.uniform(0, side - least, (count, 2))
    ends = np.minimum(corners + least + random.exponential(side / 4, (count, 2)), side)
    return np.hstack([corners, ends]).astype(np.float32)


def write_coco(path, folder=None, count=4, seed=0, change=None, name="{}"):
    """Photos of 120×90 with a disc or a triangle in each half. The first has neither."""
    random, images, annotations = np.random.default_rng(seed), [], []
    folder = folder or path.parent
    for index in range(count):
        photo = Image.fromarray(random.integers(100, 140, (90, 120, 3), np.uint8))
        for half in (0, 60) if index else ():
            category, radius = int(random.choice([*CATEGORIES])), random.uniform(18, 28)
            turns = np.linspace(0, 2 * np.pi, 24 if category == 3 else 3, endpoint=False)
            centre = half + 30, random.uniform(30, 60)
            points = centre + radius * np.c_[np.sin(turns), -np.cos(turns)]
            ImageDraw.Draw(photo).polygon([*(points - 0.5).flat], CATEGORIES[category][1])
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": index,
                    "category_id": category,
                    "bbox": [*points.min(0), *np.ptp(points, axis=0)],
                    "segmentation": [[*points.flat]],
                    "iscrowd": 0,
                }
            )
        folder.mkdir(parents=True, exist_ok=True)
        photo.save(folder / f"{index}.png")
        file_name = name.format(f"{index}.png")
        images.append({"id": index, "file_name": file_name, "width": 120, "height": 90})
    categories = [{"id": number, "name": label} for number, (label, _) in CATEGORIES.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    if change:
        change(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return content
