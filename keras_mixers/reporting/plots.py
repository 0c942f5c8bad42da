"""Plots, as SVG."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

History = dict[str, list[float]]

BLUE, GREEN, GREY, ORANGE = "#1f6feb", "#1a7f37", "#8a94a3", "#d9730d"


def learning_curves(history: History, best_epoch: int) -> bytes:
    panels = {
        name.capitalize(): [
            (name, "training, augmented", GREY),
            (f"val_{name}", "validation", BLUE),
        ]
        for name in ("loss", "accuracy")
    }
    return _curves(history, best_epoch, panels)


def detection_curves(history: History, best_epoch: int) -> bytes:
    scores = [("val_box_ap", "boxes", BLUE), ("val_mask_ap", "masks", ORANGE)]
    panels = {"Training loss": [("loss", "", GREY)], "Validation AP": scores}
    return _curves(history, best_epoch, panels)


def _curves(
    history: History, best_epoch: int, panels: dict[str, list[tuple[str, str, str]]]
) -> bytes:
    """A loss and a score. Each line is a key of the history, a label and a colour."""
    figure = Figure(figsize=(9.5, 2.8), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for key, label, colour in lines:
            if key in history:
                axes.plot(history["epoch"], history[key], ".-", color=colour, label=label)
        axes.axvline(best_epoch, color=GREEN, linestyle=":", label="kept")
        axes.set(xlabel="epoch", title=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    return _finished(figure, axes)


def _finished(figure: Figure, scores: Axes) -> bytes:
    scores.yaxis.set_major_formatter(PercentFormatter(1))
    scores.legend(frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg")
    return picture.getvalue()
