"""The layer through which a saved model describes itself."""

from collections.abc import Sequence
from typing import Any

from keras_mixers.layers.base import Block, Tensor, serializable


@serializable
class Description(Block):
    """Passes its input on. Its config holds the class names and the rule for resizing photos."""

    def __init__(
        self,
        labels: Sequence[str] | None = None,
        crop: float = 1.0,
        resample: str = "bilinear",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.labels = labels
        self.crop = crop
        self.resample = resample

    def call(self, x: Tensor) -> Tensor:
        return x

    def get_config(self) -> dict[str, Any]:
        labels = self.labels and list(self.labels)
        return super().get_config() | {
            "labels": labels,
            "crop": self.crop,
            "resample": self.resample,
        }
