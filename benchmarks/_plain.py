"""The papers' models in plain Keras layers, as one would write them from the papers."""

from functools import partial

import keras
from keras import layers, ops

from keras_mixers.models.registry import find_variant


def conv(x, filters, size=1, strides=1, **options):
    padding = "valid" if size == strides else "same"
    return layers.Conv2D(filters, size, strides, padding, **{"use_bias": False} | options)(x)


def norm(x):
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)


class GroupNorm(keras.Layer):
    """One group, as equation 5 has it."""

    def build(self, shape):
        self.gamma = self.add_weight(shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(shape[-1:], "zeros", name="beta")

    def call(self, x):
        mean, variance = (f(x, (1, 2, 3), keepdims=True) for f in (ops.mean, ops.var))
        return (x - mean) * ops.rsqrt(variance + 1e-5) * self.gamma + self.beta


def cmu(rich, full):
    width = full.shape[-1]
    rich, diffused = conv(rich, width), conv(full, width)
    full = conv(diffused, width) + conv(diffused, width, 3, groups=2)
    means = ops.concatenate([ops.mean(y, (1, 2), keepdims=True) for y in (rich, full)], 1)
    first, second = ops.split(ops.softmax(means, axis=1), 2, 1)
    return first * rich + second * full


def keras_groups(x):
    return ops.split(layers.GroupNormalization(2, epsilon=1e-5)(x), 2, -1)


def split_groups(x):
    return [GroupNorm()(group) for group in ops.split(x, 2, -1)]


def cfnet_block(x, use_cmu, groups):
    width = x.shape[-1]
    focus, rest = groups(conv(x, width // 2))
    rich = norm(conv(focus, width // 4, 3)) + norm(conv(focus, width // 4)) + norm(focus)
    y = (
        cmu(rich, ops.concatenate([focus, rest], -1))
        if use_cmu
        else ops.concatenate([rich, rest], -1)
    )
    return x + conv(ops.relu(norm(conv(conv(y, width), 2 * width))), width)


def cfnet_a(pixels, groups=split_groups, classes=1000):
    variant, x, position = find_variant("cfnet_a"), layers.Rescaling(1 / 64, -2)(pixels), 0
    for stage, depth in enumerate(variant.depths):
        stride = 2 if stage else 4
        x = norm(conv(x, variant.width * 2**stage, stride, stride))
        for block in range(1, depth + 1):
            position += 1
            x = cfnet_block(x, block == depth or position % 4 == 0, groups)
    x = layers.Dense(variant.head_width, "relu", use_bias=False)(layers.GlobalAveragePooling2D()(x))
    return layers.Dense(classes)(x)


def unit(x, *arguments):
    return norm(conv(x, *arguments, use_bias=True, activation="gelu"))


def naf(x):
    width = x.shape[-1]
    first = layers.Dense(width // 16, "relu", use_bias=False)
    second = layers.Dense(width, use_bias=False)
    scores = [second(first(pool(x, (1, 2)))) for pool in (ops.mean, ops.max)]
    y = x * layers.Reshape((1, 1, width))(ops.sigmoid((scores[0] + scores[1]) / 2))
    maps = ops.concatenate([pool(y, -1, keepdims=True) for pool in (ops.mean, ops.max)], -1)
    y = y * ops.sigmoid(conv(maps, 1, 7))
    return norm(0.4 * x + 0.35 * y + 0.25 * x * y)


def efficientmixer(pixels, classes=10):
    variant, x = find_variant("efficientmixer"), layers.Rescaling(1 / 64, -2)(pixels)
    for width in variant.stem_widths:
        x = unit(x, width, 3)
    for width, depth in zip(variant.widths, variant.depths, strict=True):
        x = unit(x, width, 2, 2)
        for _ in range(depth):
            x = x + unit(
                norm(layers.DepthwiseConv2D(3, padding="same", activation="gelu")(x)), width
            )
        x = naf(x)
    return layers.Dense(classes)(layers.GlobalAveragePooling2D()(x))


def mobilenetv2(pixels):
    return keras.applications.MobileNetV2(
        input_shape=pixels.shape[1:], input_tensor=pixels, weights=None, classifier_activation=None
    ).output


FORMS = {
    "cfnet_a": {
        "stock": cfnet_a,
        "stock with Keras' GroupNorm": partial(cfnet_a, groups=keras_groups),
    },
    "efficientmixer": {"stock": efficientmixer},
    "mobilenetv2": {"stock": mobilenetv2},
}
