"""What a family of models provides to the registry."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import keras
import numpy as np
from pydantic import ConfigDict, Field

from keras_mixers.layers.base import Tensor

Rate = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class Variant(ABC):
    """A few numbers that describe a network. Each is a keyword argument of `build`."""

    dropout: Rate = 0.0
    drop_path: Rate = 0.0

    __pydantic_config__ = ConfigDict(extra="forbid")
    default_classes: ClassVar[int] = 1000

    @property
    @abstractmethod
    def smallest_size(self) -> int:
        """The shortest side, in pixels, that leaves the last stage a pixel."""

    @abstractmethod
    def features(self, pixels: Tensor) -> Tensor:
        """The last feature map. Each stage ends with `end_stage`."""

    def head(self, pooled: Tensor) -> Tensor:
        """What lies between the global pooling and the dropout."""
        return pooled

    def fields_for_size(self, size: int) -> dict[str, Any]:
        """What `train` changes for images of that side."""
        return {}

    def drop_rates(self, depths: Sequence[int]) -> Iterator[float]:
        """Stochastic depth for each block: from none in the first to `drop_path` in the last."""
        return iter(np.linspace(0, self.drop_path, sum(depths)).tolist())


def end_stage(x: Tensor, index: int) -> Tensor:
    return keras.layers.Identity(name=f"stage{index + 1}")(x)
