import json
from pathlib import Path

from tests.helpers import python

RECIPES = Path(__file__).parents[1] / "recipes"


def test_efficientmixers_recipe_runs_with_the_papers_settings(photos, tmp_path):
    result = python(
        RECIPES / "efficientmixer.py", photos, "--out", tmp_path, "--size", 32, "--epochs", 15
    )
    assert result.returncode == 0, result.stderr
    recipe = json.loads((tmp_path / "recipe.json").read_text())["recipe"]
    assert (recipe["model"], recipe["cutmix"], recipe["weight_decay"]) == ("efficientmixer", 1, 0)
