import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_mixers
from keras_mixers.models import load_model
from keras_mixers.training.run import Run
from tests.helpers import SHORT_RUN, free_port, python
from tflite_export import InputError

BACKEND = keras.backend.backend()
SETTINGS = SHORT_RUN | {"epochs": 2, "learning_rate": 1e-3, "cutmix": 1, "export": False}
TRAIN = """
import json, sys
import keras_mixers
run = keras_mixers.train(sys.argv[1], out=sys.argv[2], parallel=True, **json.loads(sys.argv[3]))
"""
TWO_CPUS = """
import tensorflow as tf
two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
"""

pytestmark = pytest.mark.backends
on_jax = pytest.mark.skipif(BACKEND != "jax", reason="only JAX trains in several processes")


def cluster(*commands, program=("-m", "keras_mixers", "train")):
    """One process for each command. Gives their exit statuses and outputs."""
    shared = {
        "KERAS_DISTRIBUTION_JOB_ADDRESSES": f"127.0.0.1:{free_port()}",
        "KERAS_DISTRIBUTION_NUM_PROCESSES": str(len(commands)),
    }
    processes = [
        subprocess.Popen(
            [sys.executable, *program, *map(str, command)],
            env=os.environ | shared | {"KERAS_DISTRIBUTION_PROCESS_ID": str(index)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for index, command in enumerate(commands)
    ]
    try:
        outputs = [process.communicate(timeout=900)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], outputs


def options(settings):
    listed = [(f"--{k.replace('_', '-')}", json.dumps(v).strip('"')) for k, v in settings.items()]
    return [part for pair in listed if pair[0] != "--export" for part in pair] + ["--no-export"]


def assert_same_weights(first, second):
    weights = [load_model(folder / "model.keras").get_weights() for folder in (first, second)]
    for one, other in zip(*weights, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


@on_jax
def test_two_processes_train_to_the_weights_of_one(photos, tmp_path):
    command = [photos, "--out", tmp_path / "two", *options(SETTINGS)]
    statuses, outputs = cluster(command, command)
    assert statuses == [0, 0] and "on 2 CPUs" in outputs[0], outputs
    keras_mixers.train(photos, out=tmp_path / "one", **SETTINGS)
    assert_same_weights(tmp_path / "one", tmp_path / "two")


@on_jax
@pytest.mark.long
def test_processes_share_a_budget_in_minutes_and_only_the_first_writes(photos, tmp_path):
    settings = options(SHORT_RUN | {"minutes": 0.5})
    statuses, outputs = cluster(*([photos, "--out", tmp_path / str(n), *settings] for n in (0, 1)))
    assert statuses == [0, 0], outputs
    assert [path.parent.name for path in tmp_path.glob("*/report.json")] == ["0"]
    assert not (tmp_path / "1").exists()


@on_jax
@pytest.mark.long
def test_processes_go_through_a_search_together(photos, tmp_path):
    settings = SETTINGS | {"data": str(photos), "model": "fasternet_t0", "epochs": 1}
    script = f"""from keras_mixers.search import Trials, ablate
assert not ablate(Trials({{"only": {settings!r}}}), {str(tmp_path)!r}, seeds=[0, 1]).failures"""
    statuses, outputs = cluster([script], [script], program=["-c"])
    assert statuses == [0, 0], outputs
    assert len(list(tmp_path.glob("runs/only/*/report.json"))) == 2


@on_jax
def test_processes_with_different_settings_are_refused(photos, tmp_path):
    statuses, outputs = cluster(*([photos, "--out", tmp_path, "--seed", n] for n in (0, 1)))
    assert statuses == [1, 1] and all("differ in their settings" in text for text in outputs)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(BACKEND == "torch", reason="Keras has no engine for it")
@pytest.mark.long
def test_two_devices_distil_as_one_does(photos, tmp_path):
    settings = SETTINGS | {"distill": "scd", "accumulate": 2 if BACKEND == "jax" else 1}
    script = TWO_CPUS * (BACKEND == "tensorflow") + TRAIN
    result = python(
        "-c", script, photos, tmp_path / "two", json.dumps(settings), JAX_NUM_CPU_DEVICES="2"
    )
    assert result.returncode == 0, result.stderr
    one, two = keras_mixers.train(photos, out=tmp_path / "one", **settings), Run(tmp_path / "two")
    # TensorFlow's replicas each normalise their own half of the batch, so the two are only close.
    for term in "label_loss", "distillation_loss":
        assert two.report["history"][term] == pytest.approx(one.report["history"][term], rel=0.25)


@pytest.mark.skipif(BACKEND != "torch", reason="the others can")
def test_torch_says_that_it_cannot(photos, tmp_path):
    with pytest.raises(InputError, match="KERAS_BACKEND=jax"):
        keras_mixers.train(photos, out=tmp_path, parallel=True)
