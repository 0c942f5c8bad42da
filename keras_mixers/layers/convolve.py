"""One convolution, written the way that is fastest on each backend."""

from collections.abc import Iterator
from functools import cache
from itertools import product

import keras
from keras import ops

from keras_mixers.layers.base import Tensor


def convolve(
    x: Tensor, kernel: Tensor, strides: int, padding: int, depthwise: bool, training: bool
) -> Tensor:
    """`kernel` is (size, size, inputs, outputs), with one input if it is depthwise."""
    if training and kernel.shape[0] == strides == 1 and not depthwise:
        # Faster to train, but it would export as FULLY_CONNECTED, which can crash on ARM.
        return ops.matmul(x, kernel[0, 0])
    by_shifts = depthwise and keras.backend.backend() == "jax" and _on_cpu()
    # On a map smaller than the kernel, XLA's convolution for CPUs is a scalar loop.
    is_tiny = any(side is not None and side < kernel.shape[0] for side in x.shape[1:3])
    by_patches = training and is_tiny and not depthwise
    mode = "same" if padding and strides == 1 and not (by_shifts or by_patches) else "valid"
    if padding and mode == "valid":
        x = ops.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    if by_shifts:
        return sum(shifted * kernel[i, j, 0] for i, j, shifted in _shifts(x, kernel, strides))
    if by_patches:
        patches = ops.concatenate([shifted for *_, shifted in _shifts(x, kernel, strides)], -1)
        return ops.matmul(patches, ops.reshape(kernel, (-1, kernel.shape[-1])))
    if depthwise:
        return ops.depthwise_conv(
            x, ops.transpose(kernel, (0, 1, 3, 2)), strides, mode, "channels_last"
        )
    return ops.conv(x, kernel, strides, mode, "channels_last")


def wants_xla(has_depthwise: bool) -> bool:
    """`jit_compile` for a model. On a CPU, XLA's depthwise gradient is very slow."""
    backend = keras.backend.backend()
    return backend == "jax" or (backend == "tensorflow" and not (has_depthwise and _on_cpu()))


def _shifts(x: Tensor, kernel: Tensor, strides: int) -> Iterator[tuple[int, int, Tensor]]:
    """Each of the kernel's places, and the pixels that it meets."""
    size = kernel.shape[0]
    ends = [i + 1 - size or None for i in range(size)]
    for i, j in product(range(size), repeat=2):
        yield i, j, x[:, i : ends[i] : strides, j : ends[j] : strides]


@cache
def _on_cpu() -> bool:
    return all(device.startswith("cpu") for device in keras.distribution.list_devices())
