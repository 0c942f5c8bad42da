import pytest

import keras_mixers
from tests.detection.helpers import SHORT_RUN, write_coco


@pytest.fixture(scope="session")
def coco(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coco")
    for seed, (split, count) in enumerate({"train": 200, "valid": 24}.items()):
        write_coco(folder / split / "_annotations.coco.json", count=count, seed=seed)
    return folder


@pytest.fixture(scope="session")
def detection_run(coco, tmp_path_factory):
    return keras_mixers.train(coco, out=tmp_path_factory.mktemp("run"), epochs=14, **SHORT_RUN)
