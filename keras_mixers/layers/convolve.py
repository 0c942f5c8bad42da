"""One convolution, written the way that is fastest for training or for export."""

import os

from keras import ops

MODE = os.environ.get("DW", "shift")


def convolve(x, kernel, strides, padding, depthwise, training):
    size = kernel.shape[0]
    if training and size == strides == 1 and not depthwise:
        return ops.matmul(x, kernel[0, 0])
    if training and depthwise and MODE == "shift":
        h, w = [(s + 2 * padding - size) // strides + 1 for s in x.shape[1:3]]
        x = ops.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        return sum(
            x[:, i : i + (h - 1) * strides + 1 : strides, j : j + (w - 1) * strides + 1 : strides]
            * kernel[i, j, 0]
            for i in range(size)
            for j in range(size)
        )
    mode = "same" if padding and strides == 1 else "valid"
    if padding and strides > 1:
        x = ops.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    if depthwise:
        return ops.depthwise_conv(
            x, ops.transpose(kernel, (0, 1, 3, 2)), strides, mode, "channels_last"
        )
    return ops.conv(x, kernel, strides, mode, "channels_last")
