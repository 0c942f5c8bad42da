import json
from pathlib import Path

from tests.helpers import python

RECIPES = Path(__file__).parents[1] / "recipes"


def test_efficientmixers_recipe_trains_a_baseline_with_the_papers_settings(photos, tmp_path):
    options = "--model", "fasternet_t0", "--size", 16, "--epochs", 10
    result = python(RECIPES / "efficientmixer.py", photos, "--out", tmp_path, *options)
    assert result.returncode == 0, result.stderr
    recipe = json.loads((tmp_path / "recipe.json").read_text())["recipe"]
    assert (recipe["label_smoothing"], recipe["cutmix"], recipe["weight_decay"]) == (0.05, 1, 0)
