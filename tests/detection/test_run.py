"""One short run, from a COCO folder to the board's file."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from faster_coco_eval import mask as rle
from PIL import Image

import keras_mixers
from keras_mixers.data.prepared import Decoded
from keras_mixers.data.readers.sources import open_data
from keras_mixers.models import load_model
from keras_mixers.tasks.detection.gate import Gate
from keras_mixers.tasks.detection.predictor import KerasFinder
from keras_mixers.training.state import State
from tests.detection.helpers import SHORT_RUN
from tests.export.test_arm import ARM_PYTHON
from tests.helpers import python
from tflite_export import InputError
from tflite_export.detector import Detector

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("detection")]


def test_it_learns_and_the_file_keeps_its_ap(detection_run, coco):
    report = detection_run.report
    assert min(report["box_ap50"], report["mask_ap50"]) > 0.85
    assert abs(report["mask_ap"] - report["float_mask_ap"]) < 0.04
    assert report["export"]["outside_xnnpack"] == [] and report["export"]["gate"]["objects"] > 50
    scores = keras_mixers.evaluate(detection_run.tflite_file, coco)
    assert (scores["box_ap"], scores["mask_ap"]) == (report["box_ap"], report["mask_ap"])
    page = detection_run.html_file.read_text()
    assert "&lt;b&gt;disc" in page and page.count('alt="The answers"') == 8


def test_boxes_and_scores_are_named_outputs_with_scales_of_their_own(detection_run):
    about = Detector(detection_run.tflite_file).stages["first_stage"][1]
    assert [about[name]["shape"][-1] for name in ("objectness", "deltas")] == [3, 12]
    assert about["objectness"]["quantization"][0] > 1.5 * about["deltas"]["quantization"][0]


def test_the_float32_file_gives_the_keras_models_answers(detection_run, coco, tmp_path):
    model = load_model(detection_run.keras_file)
    keras_mixers.export(model, tmp_path / "float.tflite", "float32", verify=False)
    finders = KerasFinder(model), Detector(tmp_path / "float.tflite")
    for index in range(1, 6):
        was, now = (finder.predict(coco / f"valid/{index}.png", 0.1) for finder in finders)
        assert [one.label for one in was] == [one.label for one in now] != []
        for one, other in zip(was, now, strict=True):
            np.testing.assert_allclose([*one.box, one.score], [*other.box, other.score], atol=0.02)
            assert (one.mask != other.mask).sum() < 4


def test_answers_are_in_the_upright_photos_own_pixels(detection_run, coco, tmp_path):
    detector, photo = Detector(detection_run.tflite_file), Image.open(coco / "valid/1.png")
    (exif := Image.Exif())[0x0112] = 8
    photo.resize((1200, 900)).rotate(-90, expand=True).save(tmp_path / "large.jpg", exif=exif)
    small, large = (
        min(detector.predict(image), key=lambda one: one.box)
        for image in (np.asarray(photo), tmp_path / "large.jpg")
    )
    np.testing.assert_allclose(large.box, 10 * np.array(small.box), atol=30)
    assert (large.mask[5::10, 5::10] == small.mask).mean() > 0.98
    assert detector.predict(coco / "valid/0.png") == []


def test_predict_writes_coco_results_and_pictures_and_prints_what_the_board_does(
    detection_run, coco, tmp_path
):
    arguments = detection_run.tflite_file, coco / "valid/0.png", coco / "valid/1.png", "--json"
    host = python("-m", "keras_mixers", "predict", *arguments, "--out", tmp_path)
    assert host.stdout == python(detection_run.folder / "detector.py", *arguments).stdout
    rows = json.loads((tmp_path / "results.json").read_text())
    assert rows == json.loads(host.stdout) and {row["category_id"] for row in rows} <= {3, 17}
    surest = max(rows, key=lambda row: row["score"])
    assert surest["image_id"] == 1
    np.testing.assert_allclose(rle.toBbox(surest["segmentation"]), surest["bbox"], atol=6)
    assert Image.open(tmp_path / "1.jpg").size == (120, 90)
    again = python("-m", "keras_mixers", "predict", *arguments, "--out", tmp_path)
    assert "holds other files" in again.stderr
    assert "detector.py runs" in python(detection_run.runner_file, *arguments).stderr


def test_the_gate_refuses_a_file_that_shifts_its_boxes(detection_run, coco):
    class Shifted(Detector):
        def run(self, *arguments):
            boxes, *rest = super().run(*arguments)
            return boxes + 12, *rest

    good = Detector(detection_run.tflite_file)
    images = Decoded.of(open_data(coco).splits["validation"], good.rules)
    gate = Gate(good, list(images), images)
    assert not gate.check(good, lambda: 0).problems
    shifted = gate.check(Shifted(detection_run.tflite_file), lambda: 0)
    assert len(shifted.problems) - len(shifted.failed_classes) == 3 and shifted.failed_classes

    few = Gate(good, list(images), images.take(np.arange(1, 5))).check(good, lambda: 0)
    assert few.validation is None and "Not checked: box AP" in few.unchecked[0]


@pytest.mark.long
def test_a_resumed_run_ends_with_the_same_weights(coco, tmp_path, monkeypatch):
    save = State.save

    def save_and_copy_the_first(state, path):
        save(state, path)
        if len(state.history) == 1:
            shutil.copytree(path.parent, tmp_path / "resumed")

    monkeypatch.setattr(State, "save", save_and_copy_the_first)
    whole, resumed = (
        keras_mixers.train(
            coco, out=tmp_path / name, epochs=2, export=False, **SHORT_RUN
        ).keras_file
        for name in ("whole", "resumed")
    )
    np.testing.assert_equal(*(load_model(file).get_weights() for file in (whole, resumed)))


def test_the_two_tasks_are_not_mixed_up(detection_run, coco, photos, tmp_path):
    with pytest.raises(InputError, match="needs annotated objects"):
        keras_mixers.evaluate(detection_run.tflite_file, photos)
    with pytest.raises(InputError, match="`mixup` does not apply"):
        keras_mixers.train(coco, out=tmp_path, mixup=0.2)
    with pytest.raises(InputError, match="`heads` does not apply"):
        keras_mixers.train(photos, out=tmp_path, heads="light")


@pytest.mark.arm
@pytest.mark.parametrize("runtime", ["ai-edge-litert", "tflite-runtime"])
def test_a_cortex_a53_finds_the_hosts_objects(detection_run, coco, runtime):
    photos = [coco / f"valid/{index}.png" for index in range(4)]
    script, file = detection_run.folder / "detector.py", detection_run.tflite_file
    command = [ARM_PYTHON, "cortex-a53", script, file, *photos, "--json"]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"RUNTIME": runtime})
    assert result.returncode == 0, result.stderr
    rows = [row for row in json.loads(result.stdout) if row["score"] > 0.5]
    assert 0 not in {row["image_id"] for row in rows}
    for photo in photos[1:]:
        surest = Detector(file).predict(photo)[0]
        same = [r for r in rows if (r["file"], r["label"]) == (str(photo), surest.label)]
        assert (
            rle.iou(
                [surest.run_lengths()], [r["segmentation"] for r in same], [0] * len(same)
            ).max()
            > 0.8
        )
