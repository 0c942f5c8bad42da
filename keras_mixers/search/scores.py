"""One score for a model across data sets."""

import numpy as np


def xscores(accuracies: np.ndarray) -> np.ndarray:
    """For models in rows and data sets in columns, two or more of each.

    Each data set is min-max normalised across the models. A model's score is then its mean less
    half its sample variance, so it depends on which models are compared.
    """
    lead, spread = accuracies - accuracies.min(0), np.ptp(accuracies, axis=0)
    normalised = np.divide(lead, spread, out=np.ones_like(lead), where=spread > 0)
    return normalised.mean(1) - normalised.var(1, ddof=1) / 2
