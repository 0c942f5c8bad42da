import keras
import numpy as np
import pytest

from keras_mixers.layers import ConvNorm
from keras_mixers.recipe import Recipe
from keras_mixers.tasks.classification.teaching import behind_resizing
from keras_mixers.training.centring import mean_directions
from keras_mixers.training.optimizer import compile_for_training
from tests.helpers import array

pytestmark = pytest.mark.backends

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal([9, -4, 2], 1, (8, 6, 6, 3)).astype("float32")


def network(*layers):
    x = pixels = keras.Input(IMAGES.shape[1:])
    for layer in layers:
        x = layer(x)
    return keras.Model(pixels, keras.layers.GlobalAveragePooling2D()(x))


@pytest.mark.parametrize(
    "make",
    [lambda: ConvNorm(4, norm=False), lambda: keras.layers.Conv2D(4, 3, use_bias=False)],
    ids=["ours", "keras"],
)
def test_a_kernel_learns_but_its_answer_to_the_mean_input_stays(make):
    model = network(layer := make())
    recipe = Recipe(learning_rate=0.1, weight_decay=0)
    compile_for_training(model, recipe, mean_directions(model, IMAGES), loss="mse")
    before = array(layer.kernel)
    for _ in range(3):
        model.train_on_batch(IMAGES, RANDOM.normal(size=(8, 4)))
    moved = array(layer.kernel) - before
    assert np.abs(moved).max() > 0.05
    np.testing.assert_allclose(IMAGES.mean((0, 1, 2)) @ moved.sum((0, 1)), 0, atol=1e-4)


def test_only_learning_kernels_that_mix_channels_have_a_direction():
    layers = ConvNorm(4), ConvNorm(None, 3, norm=False), ConvNorm(5, 3)
    model = network(*layers)
    layers[0].trainable = False
    for each in model, behind_resizing(model, 6):
        shapes = [d if d is None else d.shape for d in mean_directions(each, IMAGES)]
        assert shapes == [None, (3 * 3 * 4, 1), None, None]
    assert mean_directions(network(ConvNorm(None, norm=False)), IMAGES) == [None]
