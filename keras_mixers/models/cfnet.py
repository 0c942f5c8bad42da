"""CFNet A to E."""

from dataclasses import dataclass
from typing import Any, Literal

import keras
from pydantic import PositiveFloat, PositiveInt

from keras_mixers.layers import CFNetBlock, ConvNorm, Stem
from keras_mixers.layers.base import Tensor
from keras_mixers.models.variant import Variant, end_stage
from keras_mixers.recipe import Share


@dataclass(frozen=True, kw_only=True)
class CFNet(Variant):
    width: PositiveInt
    depths: tuple[PositiveInt, ...]
    head_width: PositiveInt = 1280
    reduction: PositiveFloat = 0.5  # λ
    cmu_ratio: Share = 0.25  # η
    groups: PositiveInt = 2  # r
    stem_stride: Literal[1, 2, 4] = 4

    @property
    def smallest_size(self) -> int:
        return self.stem_stride * 2 ** (len(self.depths) - 1)

    def fields_for_size(self, size: int) -> dict[str, Any]:
        return {"stem_stride": 4 if size >= 96 else 2 if size >= 32 else 1}

    def features(self, pixels: Tensor) -> Tensor:
        x = Stem(self.width, max(3, self.stem_stride), self.stem_stride, name="stem")(pixels)
        rates = self.drop_rates(self.depths)
        for stage, depth in enumerate(self.depths):
            if stage:
                x = ConvNorm(self.width * 2**stage, 2, 2, name=f"stage{stage + 1}_down")(x)
            for block in range(1, depth + 1):
                use_cmu = self._has_cmu(sum(self.depths[:stage]) + block, block == depth)
                name = f"stage{stage + 1}_block{block}"
                x = CFNetBlock(self.reduction, self.groups, use_cmu, next(rates), name=name)(x)
            x = end_stage(x, stage)
        return x

    def head(self, pooled: Tensor) -> Tensor:
        return keras.layers.Dense(self.head_width, "relu", use_bias=False, name="head")(pooled)

    def _has_cmu(self, position: int, ends_stage: bool) -> bool:
        return self.cmu_ratio > 0 and (ends_stage or position % round(1 / self.cmu_ratio) == 0)


VARIANTS = {
    "cfnet_a": CFNet(width=32, depths=(3, 3, 9, 3), head_width=896),
    "cfnet_b": CFNet(width=48, depths=(1, 1, 11, 3)),
    "cfnet_c": CFNet(width=64, depths=(1, 2, 11, 5)),
    "cfnet_d": CFNet(width=96, depths=(2, 2, 14, 4)),
    "cfnet_e": CFNet(width=128, depths=(3, 4, 16, 3)),
}
