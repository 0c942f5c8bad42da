import numpy as np
import pytest

from keras_mixers import build
from keras_mixers.models import describe
from keras_mixers.models.scramble import scramble
from tests.helpers import TINY, array, pictures, python
from tflite_export import InputError

IMAGE = pictures(1, 224)[0].astype("float32")

# The logits of classes 0, 250, 500 and 750 on IMAGE, from timm 1.0.32.
TIMM = {
    "mobilenetv2": [-1.2866, -1.4323, -1.834, 3.3471],
    "mobilenetv4_conv_small": [-21.4014, -21.3856, -21.9546, -19.4882],
    "efficientnet_b0": [-1.874, -0.5024, 0.8153, 2.0623],
    "resnet18": [-13.2816, -11.6138, -12.762, -8.389],
    "resnet50": [-10.3591, -7.6292, -9.0022, -7.0854],
}


@pytest.mark.hub
@pytest.mark.parametrize("name", TIMM)
def test_logits_match_timms(name):
    model = build(name, weights="imagenet")
    np.testing.assert_allclose(array(model(IMAGE))[0, ::250], TIMM[name], atol=1e-3)
    assert describe(model)[1][2:] == (0.95 if "resnet" in name else 0.875, "bicubic")


@pytest.mark.hub
def test_other_classes_get_a_new_last_layer():
    whole, ours = (build("mobilenetv4_conv_small", n, weights="imagenet") for n in (1000, 3))
    assert ours.output_shape == (None, 3)
    assert all(map(np.array_equal, whole.get_weights()[:-2], ours.get_weights()[:-2]))


def test_without_the_hub_a_run_stops_and_says_so(photos, tmp_path):
    command = "-m", "keras_mixers", "train", photos, "--out", tmp_path / "run"
    result = python(*command, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "empty"))
    assert result.returncode == 1 and result.stderr.startswith(
        "error: cannot get the weights of timm/"
    )
    assert "--no-pretrained" in result.stderr and not (tmp_path / "run").exists()


def test_weights_that_do_not_exist_are_not_replaced_by_random_ones():
    with pytest.raises(InputError, match="no pretrained weights"):
        build("cfnet_a", weights="imagenet")
    with pytest.raises(InputError, match="fit only if"):
        build("resnet18", weights="imagenet", depths=[1, 1])


@pytest.mark.parametrize(
    ("labels", "same_head"), [(["a", "b"], True), (["b", "a"], False), (["x", "y", "z"], False)]
)
def test_a_users_file_gives_its_last_layer_only_for_the_same_classes(labels, same_head, tmp_path):
    source = build("cfnet_a", labels=["a", "b"], **TINY)
    scramble(source)
    source.save(tmp_path / "own.keras")
    model = build(
        "cfnet_a", labels=labels, input_shape=(64, 64, 3), weights=tmp_path / "own.keras", **TINY
    )
    same = [*map(np.array_equal, source.get_weights(), model.get_weights())]
    assert all(same[:-2]) and same[-2:] == [same_head] * 2
    with pytest.raises(InputError, match="its layers are not those of cfnet_a"):
        build("cfnet_a", weights=tmp_path / "own.keras", **TINY | {"width": 16})
