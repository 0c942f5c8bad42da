"""RepVGG's three branches, which become one convolution."""

from keras_mixers.layers.base import Block, Shape, Tensor, serializable
from keras_mixers.layers.conv_norm import ConvNorm
from keras_mixers.layers.kernel import Kernel, scale_and_shift


@serializable
class RepConv(Block):
    """`BN(3×3(x)) + BN(1×1(x)) + BN(x)`."""

    def build(self, shape: Shape) -> None:
        self.wide = self.child(ConvNorm, shape, shape[-1], 3)
        self.pointwise = self.child(ConvNorm, shape, shape[-1])
        self.identity = self.batch_norm(shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        branches = self.wide, self.pointwise, self.identity
        return sum(branch(x, training=training) for branch in branches)

    def fuse(self) -> ConvNorm:
        identity = Kernel.identity(self.built_shape[-1]).then_affine(
            *scale_and_shift(self.identity)
        )
        return self.wide.fuse(self.wide.folded() + self.pointwise.folded() + identity)
