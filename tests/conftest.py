import pytest

import keras_mixers
from tests.helpers import SHORT_RUN, write_photos


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def run(photos, tmp_path_factory):
    return keras_mixers.train(photos, out=tmp_path_factory.mktemp("run"), epochs=8, **SHORT_RUN)
