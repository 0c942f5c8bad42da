import json

import numpy as np
import pytest
from faster_coco_eval import mask as rle
from PIL import Image

from keras_mixers.data import annotations
from keras_mixers.data.prepared import prepare
from keras_mixers.data.scene_batches import SceneBatches
from keras_mixers.data.scenes import GRID, run_lengths
from keras_mixers.data.sources import open_data
from keras_mixers.detection.scores import score
from keras_mixers.detection.settings import choose
from keras_mixers.recipe import Recipe
from tests.detection.helpers import CATEGORIES, write_coco
from tests.helpers import write_photos
from tflite_export import InputError

CLASSES = [name for name, _ in CATEGORIES.values()]
LAYOUTS = {
    "COCO": ("annotations/instances_train2017.json", "train2017", "{}"),
    "CVAT": ("annotations/instances_default.json", "images/default", "{}"),
    "old CVAT": ("annotations/instances_default.json", "images", "{}"),
    "Label Studio": ("result.json", "images", "images\\{}"),
    "Label Studio's own paths": ("result.json", "images", "../../label-studio/media/upload/4/{}"),
    "Roboflow": ("train/_annotations.coco.json", "train", "{}"),
}


def first(**fields):
    return lambda content: content["annotations"][0].update(fields)


def read(tmp_path, change=None):
    write_coco(tmp_path / "result.json", tmp_path / "images", change=change)
    return open_data(tmp_path).splits["train"].labels


def as_run_lengths(content):
    for row in content["annotations"]:
        mask = rle.decode(run_lengths([np.array(row["segmentation"][0])], 90, 120))
        edges = np.flatnonzero(np.diff(mask.T.ravel().astype(int), prepend=0))
        counts = np.diff(edges, prepend=0, append=mask.size).tolist()
        text = rle.encode(np.asfortranarray(mask))["counts"].decode()
        row["segmentation"] = {"size": [90, 120], "counts": text if row["id"] % 2 else counts}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_tools_layout_gives_the_same_objects(layout, tmp_path):
    file, images, name = LAYOUTS[layout]
    content = write_coco(tmp_path / file, tmp_path / images, name=name)
    dataset = open_data(tmp_path)
    assert (dataset.classes, dataset.category_ids) == (CLASSES, [3, 17])
    found = [one for scene in dataset.splits["train"].labels for one in scene.instances]
    assert [[3, 17][one.label] for one in found] == [
        a["category_id"] for a in content["annotations"]
    ]
    assert [len(scene.instances) for scene in dataset.splits["train"].labels] == [0, 2, 2, 2]


def test_splits_are_matched_by_name_and_captions_are_passed_over(tmp_path):
    def renumber(content):
        for row in content["annotations"] + content["categories"]:
            key = "category_id" if "bbox" in row else "id"
            row[key] = 20 - row[key]
        content["categories"].append({"id": 0, "name": "project", "supercategory": "none"})
        content["categories"][0]["supercategory"] = "project"

    write_coco(tmp_path / "annotations/instances_Train.json", tmp_path / "images/Train")
    write_coco(
        tmp_path / "annotations/instances_val2017.json", tmp_path / "val2017", change=renumber
    )
    (tmp_path / "annotations/captions_val2017.json").write_text('{"images": [], "annotations": []}')
    dataset = open_data(tmp_path)
    train, validation = (
        [[o.label for o in s.instances] for s in dataset.splits[name].labels]
        for name in ("train", "validation")
    )
    assert train == validation and dataset.classes == CLASSES


def test_class_folders_beside_other_json_are_still_class_folders(tmp_path):
    (write_photos(tmp_path, 6) / "result.json").write_text('{"images": 6}')
    assert len(open_data(tmp_path).classes) == 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(encoding, tmp_path):
    content = write_coco(tmp_path / "instances.json")
    before = open_data(tmp_path).fingerprint
    (tmp_path / "instances.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
    assert open_data(tmp_path).fingerprint == before


def test_polygons_and_both_kinds_of_run_lengths_give_one_mask(tmp_path):
    both = read(tmp_path / "a"), read(tmp_path / "b", as_run_lengths)
    drawn, decoded = (np.array([o.grid for s in scenes for o in s.instances]) for scenes in both)
    assert (drawn == decoded).mean((1, 2)).min() > 0.95
    assert {round(share, 1) for share in drawn.mean((1, 2)).tolist()} == {0.5, 0.8}


def test_cvats_painted_masks_are_not_crowds(tmp_path):
    assert read(tmp_path / "a", first(iscrowd=1))[1].instances[0].crowd
    painted = first(iscrowd=1, attributes={"occluded": False})
    assert not read(tmp_path / "b", painted)[1].instances[0].crowd


def test_boxes_alone_become_masks_only_where_nothing_has_an_outline(tmp_path):
    assert not read(tmp_path / "a", first(segmentation=[]))[1].instances[0].grid.any()
    scenes = read(tmp_path / "b", lambda c: [row.pop("segmentation") for row in c["annotations"]])
    assert scenes[1].instances[0].grid.all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (first(category_id=4), "1.png: annotation 0: no category has the id 4"),
        (first(image_id=99), "annotation 0 is for image 99, which is not listed"),
        (first(bbox=[5, 5, -3, 4]), "1.png: annotation 0: `bbox` must be"),
        (first(bbox=[5, 5, float("nan"), 4]), "1.png: annotation 0: `bbox.2`"),
        (first(bbox=[0.1, 0.1, 0.4, 0.4]), "1.png: annotation 0: .* is not its outline's"),
        (first(bbox=[500, 5, 9, 9], segmentation=[]), "1.png: annotation 0: it lies outside"),
        (first(bbox=None, segmentation=None), "1.png: annotation 0: it has neither"),
        (first(segmentation=[[1, 2, 3, 4, 5, 6, 7]]), "1.png: annotation 0: .* odd number"),
        (first(segmentation={"size": [90, 120], "counts": [5, 5]}), "1.png: .* do not fill"),
        (first(segmentation={"size": [90, 120], "counts": "5~é"}), "1.png: annotation 0"),
        (lambda c: c["images"][2].update(file_name="gone.jpg"), "gone.jpg: no such image"),
        (lambda c: c["images"][2].update(width=90, height=120), "2.png: .* EXIF rotation"),
        (lambda c: c["images"][2].update(id=1), "two images have the id 1"),
        (lambda c: c["images"][2].update(file_name="1.png"), "1.png is listed twice"),
        (lambda c: c.pop("categories"), "not COCO annotations: `categories`"),
        (lambda c: c["annotations"].clear(), "no objects are annotated"),
    ],
)
def test_a_bad_annotation_is_named_with_its_image(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, change)


def test_a_truncated_or_oversized_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "instances.json").write_text('{"images": [{"id": 1, "file_na')
    with pytest.raises(InputError, match=r"instances\.json: not COCO annotations"):
        open_data(tmp_path)
    monkeypatch.setattr(annotations, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        open_data(tmp_path)


def test_augmented_targets_lie_on_their_objects_even_in_turned_photos(tmp_path):
    write_coco(tmp_path / "instances.json", count=12)
    for path in tmp_path.glob("*.png"):
        (exif := Image.Exif())[0x0112] = 6
        Image.open(path).rotate(90, expand=True).save(path, exif=exif)
    data = prepare(open_data(tmp_path), choose("light", 96, 128, {}).rules, 0.1, 0)
    recipe = Recipe(batch_size=8, min_area=0.3, jitter=(0, 0, 0, 0))
    images, targets = next(SceneBatches(data, recipe).epoch(0))
    shown = np.argwhere((targets["labels"] >= 0) & ~targets["crowd"])
    assert len(shown) > 8
    for row, slot in shown:
        box, colour = (
            targets["boxes"][row, slot],
            [*CATEGORIES.values()][targets["labels"][row, slot]][1],
        )
        part = np.asarray(Image.fromarray(images[row]).resize((GRID, GRID), box=box.tolist()))
        assert (
            (np.abs(part - np.array(colour)).max(-1) < 55) == targets["masks"][row, slot]
        ).mean() > 0.88


def test_scores_worked_by_hand(tmp_path):
    """Of six objects of one class, three are found and rank below one false alarm."""
    scenes = read(tmp_path, lambda c: [row.update(category_id=3) for row in c["annotations"]])

    def result(one, confidence):
        bbox = [*one.box[:2], *np.subtract(one.box[2:], one.box[:2])]
        mask = run_lengths(one.outline, 90, 120)
        return {"category_id": 0, "score": confidence, "bbox": bbox, "segmentation": mask}

    results = [[result(scenes[1].instances[0], 0.9)]]
    results += [[result(scene.instances[0], 0.8)] for scene in scenes[1:]]
    scores = score([*scenes], results, CLASSES)
    assert scores["box_ap"] == scores["mask_ap"] == pytest.approx(0.75 * 51 / 101)
    assert scores["mask_ar100"] == 0.5 and scores["box_ap_large"] is None
    assert [row["mask_ap"] for row in scores["classes"]] == [scores["mask_ap"], None]
    assert score([*scenes], [[]] * 4, CLASSES)["mask_ap"] == 0
