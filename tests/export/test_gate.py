import numpy as np
import pytest

from tflite_export.gate import Accuracy, agreement


@pytest.mark.parametrize(
    ("images", "lost", "gained", "fails"),
    [
        (100, 4, 0, False),  # four points, but one toss in 16 gives that
        (100, 5, 0, True),
        (10_000, 100, 0, False),  # certain, but only one point
        (10_000, 300, 190, True),
        (1000, 60, 45, False),
    ],
)
def test_a_loss_fails_if_it_is_both_large_and_sure(images, lost, gained, fails):
    reference, outputs = np.zeros((2, images), int)
    outputs[:lost], reference[lost : lost + gained] = 1, 1
    assert Accuracy.of(np.eye(2)[reference], np.eye(2)[outputs], np.zeros(images)).fails == fails


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_agreement_forgives_ties_but_not_a_collapse(scale):
    reference = scale * np.array([[5, 0, 0], [0, 5, 0], [4.9, 5, 0], [0, 0, 5]])
    assert agreement(reference, np.eye(3)[[0, 1, 0, 2]]) == 1
    assert agreement(reference, np.eye(3)[[0, 0, 0, 0]]) == 0.5
    assert agreement(reference, reference * np.nan) == 0


def test_one_huge_output_does_not_make_everything_a_tie():
    reference = np.array([[1e6, 0], [0, 5], [0, 5], [0, 5]])
    assert agreement(reference, np.eye(2)[[0, 0, 0, 0]]) == 0.25
