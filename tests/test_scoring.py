import numpy as np
import pytest
from sklearn import metrics

from keras_mixers.scoring import confusion_matrix, score


def test_scores_match_scikit_learns():
    truth, predicted = np.random.default_rng(0).choice(4, (2, 200), p=[0.6, 0.2, 0.1, 0.1])
    scores = score(truth, predicted, "abcd")
    expected = metrics.precision_recall_fscore_support(truth, predicted)
    for name, values in zip(["precision", "recall", "f1", "images"], expected, strict=True):
        assert [row[name] for row in scores["classes"]] == pytest.approx(values)
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    assert np.array_equal(
        confusion_matrix(truth, predicted, 4), metrics.confusion_matrix(truth, predicted)
    )
