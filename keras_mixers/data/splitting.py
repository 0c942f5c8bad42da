"""Holding images out."""

from collections.abc import Sequence

import numpy as np


def stratified_split(
    labels: np.ndarray, fraction: float, seed: int, groups: Sequence[bytes | str] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The indices to keep and those to hold out: that fraction of each class.

    Images of one group stay together. A class with two groups or more is on both sides, and a
    class with one is kept.
    """
    keys = np.arange(len(labels)) if groups is None else np.array(groups)
    _, first, group_of = np.unique(keys, return_index=True, return_inverse=True)
    # A group that spans classes is kept: holding it out could take a class's last image.
    free = np.ones(len(first), bool)
    free[group_of[labels != labels[first][group_of]]] = False
    # In the images' order, so that the split does not depend on what the groups are called.
    order = np.random.default_rng(seed).permutation(group_of[np.sort(first[free])])
    order_labels = labels[first][order]
    held = np.zeros(len(first), bool)
    for label in np.unique(order_labels):
        members = order[order_labels == label]
        held[members[: min(max(1, round(fraction * len(members))), len(members) - 1)]] = True
    return np.flatnonzero(~held[group_of]), np.flatnonzero(held[group_of])
