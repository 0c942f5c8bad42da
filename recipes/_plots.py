"""The papers' two kinds of figure. A missing value is None, and is not drawn."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

BLUE, ORANGE, GREY = "#1f6feb", "#d9730d", "#8a94a3"

Rows = Sequence[Mapping[str, Any]]
Panel = tuple[str, Rows, str, str]  # a title, rows, and the columns for x and y


def scatter(panels: Sequence[Panel], columns: int = 2, label: str = "model") -> Figure:
    """A point for each row, with CFNet's in blue and x on a log scale."""
    figure, grid = _grid(len(panels), columns, 6.4, 5)
    for axes, (title, rows, x, y) in zip(grid, panels, strict=False):
        points = [row for row in rows if None not in (row.get(x), row.get(y))]
        for row in points:
            name = row[label].rpartition(":")[2].partition("_patch")[0]
            colour = BLUE if name.startswith(("cfnet", "baseline")) else GREY
            axes.plot(row[x], row[y], "o", color=colour)
            axes.annotate(name, (row[x], row[y]), (4, 3), textcoords="offset points", fontsize=7)
        axes.set(title=_plain(title), xlabel=_plain(x), ylabel=_plain(y))
        if not points:
            _say_not_run(axes)
        elif max(row[x] for row in points) > 5 * min(row[x] for row in points):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(0.12)
    return figure


def bars(panels: Mapping[str, Rows], label: str, series: Sequence[str], unit: str) -> Figure:
    """For each row, a bar for each of the `series` columns. "COLUMN ±" is its error bar."""
    count = max(map(len, panels.values()))
    figure, grid = _grid(len(panels), min(2, len(panels)), 6.4, 1.3 + 0.15 * count * len(series))
    for axes, (title, rows) in zip(grid, panels.items(), strict=False):
        height = 0.8 / len(series)
        for index, (name, colour) in enumerate(zip(series, [BLUE, ORANGE, GREY], strict=False)):
            values, errors = (
                np.array([row.get(key) for row in rows], float) for key in (name, f"{name} ±")
            )
            places = np.arange(len(rows)) + (index - (len(series) - 1) / 2) * height
            colour = GREY if name.startswith("paper") else colour
            axes.barh(places, values, height, xerr=errors, color=colour, label=name)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(range(len(rows)), [_plain(row[label]) for row in rows])
        axes.set(title=_plain(title), xlabel=unit, ylim=(len(rows) - 0.5, -0.5))
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _grid(count: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width * columns, height * rows + 0.4), layout="constrained")
    grid = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def _say_not_run(axes: Axes) -> None:
    axes.text(0.5, 0.5, "not run", ha="center", color=GREY, transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


def _plain(text: str) -> str:
    return text.replace("$", r"\$")
