"""The papers' two kinds of figure. A missing value is None, and is not drawn."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

BLUE, ORANGE, GREY = "#1f6feb", "#d9730d", "#8a94a3"
PLACES = [(x, y) for y in (0, 5, -5, 10, -10) for x in (5, -5)]

Rows = Sequence[Mapping[str, Any]]
Panel = tuple[str, Rows, str, str]  # a title, rows, and the columns for x and y


def scatter(panels: Sequence[Panel], y_label: str = "top-1 accuracy, %: {}") -> Figure:
    """A named point for each row, with CFNet's in blue."""
    figure, grid = _grid(len(panels), 2, 7, 5.5)
    for axes, (title, rows, x, y) in zip(grid, panels, strict=False):
        points = [row for row in rows if None not in (row.get(x), row.get(y))]
        for row in points:
            name = row["model"].rpartition(":")[2].partition("_patch")[0]
            colour = BLUE if name.startswith(("cfnet", "baseline")) else GREY
            axes.plot(row[x], row[y], "o", color=colour, markersize=5)
            axes.annotate(name, (row[x], row[y]), (0, 0), textcoords="offset points", fontsize=7)
        axes.set(title=_plain(title), xlabel=x, ylabel=_plain(y_label.format(y)))
        if not points:
            _say_not_run(axes)
        elif max(row[x] for row in points) > 5 * min(row[x] for row in points):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(0.12)
    figure.draw_without_rendering()
    for axes in grid:
        _spread_names(axes)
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


def _spread_names(axes: Axes) -> None:
    """Moves each name to the side of its point where it covers least."""
    taken = [point.get_window_extent() for point in axes.lines]
    for name in (text for text in axes.texts if isinstance(text, Annotation)):

        def covered(place: tuple[int, int], name: Annotation = name) -> int:
            name.set(position=place, ha="left" if place[0] > 0 else "right", va="center")
            box = name.get_window_extent()
            return box.count_overlaps(taken) + 2 * (box.x0 < axes.bbox.x0)

        covered(min(PLACES, key=covered))
        taken.append(name.get_window_extent())


def _say_not_run(axes: Axes) -> None:
    axes.text(0.5, 0.5, "not run", ha="center", color=GREY, transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


def _plain(text: str) -> str:
    return text.replace("$", r"\$")
