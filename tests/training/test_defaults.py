import numpy as np
import pytest

from keras_mixers.data.dataset import Split
from keras_mixers.data.readers.sources import open_data
from keras_mixers.recipe import Recipe
from keras_mixers.tasks.classification.defaults import for_classification, for_teacher
from keras_mixers.tasks.classification.task import Classification
from tests.helpers import write_photos


@pytest.fixture(scope="module")
def large_photos(tmp_path_factory):
    return open_data(write_photos(tmp_path_factory.mktemp("large"), 6, size=256))


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"model": "cfnet_a", "minutes": 6}, 128),
        ({"model": "cfnet_a", "minutes": 6, "size": 160}, 160),
        ({"model": "cfnet_a", "minutes": 60}, 224),
        ({"model": "cfnet_a"}, 224),
        ({"minutes": 6}, 224),
    ],
)
def test_only_a_short_run_from_scratch_shrinks_the_photos(options, size, large_photos):
    assert Classification.complete(options, large_photos).size == size


def test_keras_own_models_stay_out_of_bfloat16(large_photos, monkeypatch):
    monkeypatch.setattr("keras_mixers.tasks.task.has_fast_bfloat16", lambda: True)
    theirs = "keras:MobileNetV3Small"
    ours = Classification.complete({"model": "cfnet_a", "teacher": theirs}, large_photos)
    recipes = ours, for_teacher(ours), Classification.complete({"model": theirs}, large_photos)
    assert [r.mixed_precision for r in recipes] == ["mixed_bfloat16", "float32", "float32"]


@pytest.mark.parametrize(
    ("options", "pretrained"),
    [
        ({"model": "cfnet_a"}, True),
        ({"model": "cfnet_a", "size": 64, "variant": {"dropout": 0.1}}, True),
        ({"model": "efficientmixer", "variant": {"stem_stride": 2}}, True),
        ({"model": "cfnet_a", "pretrained": False}, False),
        ({"model": "cfnet_a", "variant": {"groups": 4}}, False),
        ({"model": "cfnet_a", "size": 32}, False),
        ({"model": "cfnet_b"}, False),
    ],
)
def test_our_weights_are_the_start_wherever_they_fit(options, pretrained, large_photos):
    recipe = Classification.complete(options, large_photos)
    assert recipe.pretrained == recipe.solve_last_layer == pretrained


def test_tiny_photos_start_from_scratch_with_a_stem_that_suits_them():
    assert Classification.complete({}, open_data("digits")).from_scratch


@pytest.mark.parametrize(("smallest", "balance"), [(4, False), (3, True)])
def test_only_uneven_classes_are_balanced(smallest, balance, tmp_path):
    for photo in sorted(write_photos(tmp_path, 36).glob("grün/*"))[smallest:]:
        photo.unlink()
    assert Classification.complete({}, open_data(tmp_path)).balance == balance


@pytest.mark.parametrize(
    ("photos", "options", "is_dimmed"),
    [
        (1000, {}, True),
        (60, {}, False),
        (300, {}, False),
        (300, {"pretrained": True}, True),
        (60, {"pretrained": True}, False),
        (1000, {"jitter": (0, 0, 0, 0)}, False),
        (1000, {"levels": (0, 4095)}, False),
    ],
)
def test_some_of_many_views_are_dim_unless_brightness_is_kept(photos, options, is_dimmed):
    images = [np.zeros((128, 128, 3), np.uint8)] * photos
    settings = for_classification(options, Split(images, np.arange(photos) % 2))
    assert bool(settings.get("dim")) == is_dimmed


@pytest.mark.parametrize(
    ("photos", "options", "early"),
    [
        (1300, {}, (160, 5)),
        (1300, {"epochs": "20"}, (160, 12)),  # as the command line gives it
        (1300, {"minutes": 2}, (None, 0)),
        (1300, {"size": 128}, (None, 0)),
        (1300, {"early_epochs": 0}, (None, 0)),
        (600, {}, (None, 0)),
    ],
)
def test_only_a_long_run_on_large_photos_starts_small(photos, options, early):
    images = Split([np.zeros((224, 224, 3), np.uint8)] * photos, np.arange(photos) % 2)
    settings = for_classification(options | {"pretrained": True}, images)
    assert (settings.get("early_size"), settings.get("early_epochs", 0)) == early


@pytest.mark.parametrize(
    ("photos", "options", "epochs"),  # of 25, 30, 100 and 25 steps
    [(54, {}, 2), (320, {}, 10), (3200, {}, 4), (54, {"pretrained": False}, 30)],
)
def test_fine_tuning_is_short_but_a_small_set_is_repeated(photos, options, epochs):
    images = Split([np.zeros((128, 128, 3), np.uint8)] * photos, np.arange(photos) % 2)
    assert for_classification({"pretrained": True} | options, images)["epochs"] == epochs


def test_frozen_depthwise_kernels_alone_are_left_out_of_training():
    plain, frozen = (
        Classification.build(Recipe(size=32, frozen_depthwise=choice), "ab").trainable_weights
        for choice in (False, True)
    )
    assert [w.shape for w in frozen] == [w.shape for w in plain if w.shape[2:3] != (1,)]
    assert len(frozen) < len(plain)
