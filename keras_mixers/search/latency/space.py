"""The models that a search for a latency budget chooses from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keras_mixers.recipe import size_of
from tflite_export.errors import InputError

SIZES = range(32, 225, 8)
BOARD_SIZES = 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224  # each is a file to copy and time


@dataclass(frozen=True)
class Design:
    """A model and its fields, without an input size. `has_weights` says if it is pretrained."""

    model: str
    variant: dict[str, Any]
    has_weights: bool = False
    smallest: int = 32  # below this, a lighter design is always the better use of the time


def _cfnet(
    width: int, depths: Sequence[int], λ: float = 0.5, η: float = 0.25, r: int = 2
) -> Design:
    fields = {"reduction": λ, "cmu_ratio": η, "groups": r, "head_width": 28 * width}
    return Design("cfnet_a", {"width": width, "depths": [*depths]} | fields)


def _mixer(stride: int, width: int, depth: int, attention: str, smallest: int = 32) -> Design:
    stem, widths = [width // 2, width], [width, 2 * width, 4 * width, 2 * width]
    fields = {"stem_stride": stride, "stem_widths": stem, "widths": widths, "depths": [depth] * 4}
    smallest = max(smallest, 16 * stride)
    return Design("efficientmixer", fields | {"attention": attention}, smallest=smallest)


def _published(model: str, cut: int | None = None, smallest: int = 48) -> Design:
    return Design(model, {"cut": cut} if cut else {}, True, smallest)


# In the order in which they join a search: a short one does not reach the end.
DESIGNS = {
    "mobilenetv4": _published("mobilenetv4_conv_small", smallest=32),
    "mobilenetv2": _published("mobilenetv2"),
    "efficientnet_b0": _published("efficientnet_b0"),
    "mobilenetv4_cut3": _published("mobilenetv4_conv_small", 3, smallest=32),
    "cfnet_a": _published("cfnet_a", smallest=96),
    "cfnet_small": _cfnet(24, (1, 1, 4, 2)),
    "mobilenetv2_cut3": _published("mobilenetv2", 3),
    "mixer_small": _mixer(4, 32, 1, "nonlinear"),
    "efficientmixer_mobile": _published("efficientmixer_mobile", smallest=96),
    "resnet18": _published("resnet18", smallest=80),
    "efficientnet_b0_cut3": _published("efficientnet_b0", 3),
    "resnet50": _published("resnet50", smallest=128),
    "resnet18_cut3": _published("resnet18", 3, smallest=80),
    "cfnet_shallow": _cfnet(32, (1, 1, 2, 1), λ=1, η=0),
    "mixer_fine": _mixer(2, 32, 2, "none"),
    "cfnet_tiny": _cfnet(16, (1, 1, 1, 1), η=0),
    "mixer_wide": _mixer(4, 64, 2, "linear"),
    "cfnet_wide": _cfnet(48, (1, 1, 4, 2), λ=0.25, η=0.5),
    "cfnet_grouped": _cfnet(64, (1, 2, 6, 2), r=4),
    "mixer_tiny": _mixer(2, 16, 1, "none"),
    "mixer_full": _mixer(1, 64, 3, "nonlinear"),
}
FAVOURITE = "mobilenetv4"
LIGHTEST = "cfnet_tiny", "mixer_tiny", "mobilenetv4_cut3"
# The pretrained designs that also enter a search from scratch: the papers' and their baselines.
WITHOUT_WEIGHTS = "mobilenetv4", "mobilenetv2", "cfnet_a"


@dataclass(frozen=True)
class Candidate:
    """A design at one input size."""

    design: str
    size: int  # the side of a square of its area
    aspect: float = 1.0  # its width over its height

    def __str__(self) -> str:
        return f"{self.design}-{size_of(*self.shape)}px"

    @property
    def shape(self) -> tuple[int, int]:
        height, width = (round(self.size * self.aspect**power) for power in (-0.5, 0.5))
        return height, width

    def settings(self, pretrained: bool) -> dict[str, Any]:
        """Returns the keywords of `train` that make this candidate."""
        design = DESIGNS[self.design]
        chosen = {"model": design.model, "variant": design.variant, "size": size_of(*self.shape)}
        return chosen | {"pretrained": pretrained and design.has_weights}


def designs(pretrained: bool, names: Sequence[str] | None = None) -> list[str]:
    """Returns the names of the designs to consider, after checking any that the user gave."""
    if unknown := [name for name in names or () if name not in DESIGNS]:
        raise InputError(
            f"`designs`: no design is named {unknown[0]!r}. They are: {', '.join(DESIGNS)}"
        )
    usual = (
        n for n, d in DESIGNS.items() if pretrained or not d.has_weights or n in WITHOUT_WEIGHTS
    )
    return list(dict.fromkeys(names or usual))


def at_each_size(design: str, largest: tuple[int, int]) -> list[Candidate]:
    """Returns the design at each size up to that height and width, in the same proportions."""
    every = [Candidate(design, size, largest[1] / largest[0]) for size in SIZES]
    usable = [c for c in every if min(c.shape) >= DESIGNS[design].smallest]
    return [c for c in usable if c.shape[0] <= largest[0]] or usable[:1]
