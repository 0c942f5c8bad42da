import csv
import json
from pathlib import Path

import keras
import pytest
from PIL import Image

from keras_mixers import build
from keras_mixers.models.cost import cost
from keras_mixers.recipe import Recipe
from tests.helpers import SHORT_RUN, pictures, python

RECIPES = Path(__file__).parents[1] / "recipes"
# For each recipe: a row that its quick form runs, and a column that it must fill.
FILLED = {
    "mixer_comparison": ("efficientmixer", "with SCD"),
    "mixer_ablation": ("no_attention", "accuracy ±"),
    "cfnet_cifar": ("cfnet_a", "images/s"),
    "cfnet_imagenet": ("fasternet_t0", "CPU ms"),
    "cfnet_deployment": ("fasternet_t0+dkd", "digits"),
    "cfnet_ablation": ("groups=4", "digits"),
    "cfnet_coco": ("cfnet_d", "mask AP50"),
    "cfnet_cmar": ("mobilenetv2", "ms"),
}
IN_CI = {"mixer_ablation": ["--models", "no_attention"]}  # with the options that shorten it
# A score of its runs, and what their mean must reach. Guessing digits scores 0.1.
FLOORS = {"mixer_comparison": ("accuracy", 0.15), "cfnet_coco": ("mask_ap50", 0.05)}
USUAL_FLOOR = "accuracy", 0.45


def results(folder):
    with (folder / "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_every_recipe_has_its_quick_form_tested():
    experiments = {path.stem for path in RECIPES.glob("[!_]*.py")} - {"pretrain_weights"}
    assert set(FILLED) == experiments


def test_a_table_lists_the_rows_that_were_run_and_no_papers_figure_for_other_data(tmp_path):
    from _sheet import Sheet

    blank = {"cifar10": None, "cifar10, paper": 93.7, "cifar100": None, "cifar100, paper": 74.5}
    rows = [{"model": name, **blank, "note": "not run"} for name in "abc"]
    rows[1] |= {"cifar10": 90, "note": ""}
    Sheet(tmp_path, "").table("results", rows)
    assert results(tmp_path) == [{"model": "b", "cifar10": "90", "cifar10, paper": "93.7"}]
    assert "2 of 3 rows" in (tmp_path / "results.md").read_text()
    Sheet(tmp_path, "", on_papers_data=False).table("results", rows)
    assert results(tmp_path) == [{"model": "b", "cifar10": "90"}]


def test_the_native_protocol_keeps_a_rows_model_and_takes_out_its_early_strides():
    from _cfnet import protocol
    from _native import native

    for model in "cfnet_a", "mobilenetv2", "resnet18", "mobilevit_xs":
        recipe = Recipe.of(native(protocol() | {"model": model}, epochs=5))
        with keras.StatelessScope(initialize_variables=False):
            network = build(recipe.model, input_shape=(32, 32, 3), **recipe.variant)
        assert network.get_layer("pool").input.shape[1:3] == (4, 4)


@pytest.mark.recipes
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in IN_CI else pytest.mark.long) for n in FILLED]
)
def test_the_quick_form_writes_its_table_plot_and_settings(name, tmp_path):
    command = RECIPES / f"{name}.py", "--quick", "--out", tmp_path, *IN_CI.get(name, [])
    result = python(*command, HF_HUB_OFFLINE="1")
    assert result.returncode == 0 and "Roughly" in result.stdout, result.stderr
    assert "validation images have a copy" not in result.stderr
    (wanted, column), rows = FILLED[name], results(tmp_path)
    assert next(float(row[column]) for row in rows if wanted in row.values()) > 0
    assert wanted in (tmp_path / "results.md").read_text()
    assert json.loads((tmp_path / "settings.json").read_text())["recipe"] == name
    assert Image.open(tmp_path / "plot.png").width > 500
    if name != "cfnet_cmar":
        key, floor = FLOORS.get(name, USUAL_FLOOR)
        scores = [json.loads(file.read_text())[key] for file in tmp_path.rglob("report.json")]
        assert sum(scores) / len(scores) > floor
        assert not any("paper" in column for column in rows[0])
        assert "Not run: " in (tmp_path / "results.md").read_text()
        again = python(*command)
        assert "Every run is finished" in again.stdout and results(tmp_path) == rows


def test_a_missing_data_set_is_named_before_anything_is_written(tmp_path):
    command = RECIPES / "mixer_ablation.py", "--data", "ham10000:authors", "--out", tmp_path / "o"
    result = python(*command, KERAS_MIXERS_DATA=str(tmp_path))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "manual download" in result.stderr and not list(tmp_path.iterdir())


def test_the_ablations_variants_have_the_authors_sizes():
    from mixer_ablation import VARIANTS

    sizes = {"stem1": 2_554_910, "stem2": 2_502_942, "stage1": 2_521_502, "stage2": 2_519_134}
    with keras.StatelessScope(initialize_variables=False):
        assert sizes == {n: cost(build("efficientmixer", **VARIANTS[n])).parameters for n in sizes}


@pytest.mark.parametrize("size_class", "abcde")
def test_cfnets_protocol_has_the_papers_batch_and_rate(size_class):
    from _cfnet import protocol

    recipe = Recipe.of(protocol(size_class))
    assert recipe.batch_size * recipe.accumulate == 2048
    assert recipe.learning_rate == 0.001 * 2048 / 1024


@pytest.mark.backends
@pytest.mark.skipif(keras.backend.backend() != "torch", reason="the adapter runs on torch")
def test_a_torch_model_trains_and_is_saved_as_safetensors(photos, tmp_path, monkeypatch):
    import _torch

    from safetensors.torch import load_model
    from torch import nn

    def create(*_):
        stem = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU()
        return nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))

    monkeypatch.setattr(_torch, "create", create)
    settings = SHORT_RUN | {"model": "timm:x", "variant": {}, "pretrained": False, "keep": "last"}
    _torch.train(photos, tmp_path, False, epochs=8, early_size=12, early_epochs=4, **settings)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["accuracy"] > 0.9
    assert (report["parameters"], report["multiply_adds"]) == (216 + 16 + 27, 14 * 14 * 216 + 24)
    load_model(saved := create(), tmp_path / "model.safetensors")
    images, labels = pictures(30, 16, seed=1)
    answers = saved.eval()(_torch.normalised(images)).argmax(-1).numpy()
    assert (answers == labels).mean() > 0.9
