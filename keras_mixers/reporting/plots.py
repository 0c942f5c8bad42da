"""Plots, as SVG."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter


def learning_curves(history: dict[str, list[float]], best_epoch: int) -> bytes:
    figure = Figure(figsize=(9.5, 2.8), layout="constrained")
    loss, accuracy = figure.subplots(1, 2)
    for axes, name in (loss, "loss"), (accuracy, "accuracy"):
        axes.plot(
            history["epoch"], history[name], ".-", color="#8a94a3", label="training, augmented"
        )
        if validation := history.get(f"val_{name}"):
            axes.plot(history["epoch"], validation, ".-", color="#1f6feb", label="validation")
        axes.axvline(best_epoch, color="#1a7f37", linestyle=":", label="kept")
        axes.set(xlabel="epoch", title=name.capitalize())
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    accuracy.yaxis.set_major_formatter(PercentFormatter(1, 0))
    accuracy.legend(frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg")
    return picture.getvalue()
