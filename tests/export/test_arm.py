"""Each family's int8 file, on emulated boards that have only a runtime, NumPy and Pillow."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import keras_mixers
from tests.helpers import FAMILIES, lifelike, pictures, write_photos
from tflite_export import runner

pytestmark = pytest.mark.arm

ARM_PYTHON = Path(__file__).parents[2] / "tools" / "arm-python"


# A group runs in one worker, which exports its model once.
GROUPS = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in FAMILIES]


@pytest.fixture(scope="module", params=GROUPS)
def file(request, tmp_path_factory):
    images, labels = pictures(48, 64)
    path = tmp_path_factory.mktemp("arm") / "model.tflite"
    keras_mixers.export(lifelike(request.param, images, labels), path, calibration=images)
    return path


@pytest.mark.parametrize("runtime", ["ai-edge-litert", "tflite-runtime"])
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a76"])
def test_the_board_gives_the_hosts_answers(file, cpu, runtime, tmp_path):
    command = [ARM_PYTHON, cpu, runner.__file__, file, write_photos(tmp_path, 6, size=64), "--json"]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"RUNTIME": runtime}
    )
    assert result.returncode == 0, result.stderr
    assert f"{runtime}; XNNPACK took" in result.stderr
    assert runtime == "tflite-runtime" or "took all of the model" in result.stderr
    rows, host = json.loads(result.stdout), runner.Classifier(file)
    assert len({row["label"] for row in rows}) == 3
    for row in rows:
        assert host.predict(row["file"]) == (row["label"], pytest.approx(row["score"], abs=0.05))
