import keras
import numpy as np
import pytest
from scipy.special import rel_entr, softmax

from keras_mixers.distillation.losses import dkd_terms, hierarchical_loss, kd_loss
from tests.helpers import array

pytestmark = pytest.mark.backends

RANDOM = np.random.default_rng(0)
STUDENT, TEACHER = RANDOM.normal(0, 3, (2, 8, 6)).astype("float32")
LABELS, OTHERS = RANDOM.integers(0, 6, (2, 8))
ROWS = np.eye(6, dtype="float32")


def call(function, *arguments):
    tensors = [
        keras.ops.convert_to_tensor(a) if isinstance(a, np.ndarray) else a for a in arguments
    ]
    return np.array(keras.tree.map_structure(array, function(*tensors)))


def dkd(labels, temperature):
    terms = []
    for student, teacher, label in zip(STUDENT, TEACHER, labels, strict=True):
        q, p = softmax(student / temperature), softmax(teacher / temperature)
        tckd = rel_entr([p[label], 1 - p[label]], [q[label], 1 - q[label]]).sum()
        nckd = rel_entr(
            np.delete(p, label) / (1 - p[label]), np.delete(q, label) / (1 - q[label])
        ).sum()
        terms.append((tckd, nckd))
    return temperature**2 * np.transpose(terms)


def test_kd():
    expected = 16 * rel_entr(softmax(TEACHER / 4, 1), softmax(STUDENT / 4, 1)).sum(1)
    np.testing.assert_allclose(call(kd_loss, STUDENT, TEACHER, 4.0), expected, atol=1e-4)


@pytest.mark.parametrize("share", [1, 0.7])
def test_dkd_with_plain_and_mixed_labels(share):
    targets = (share * ROWS[LABELS] + (1 - share) * ROWS[OTHERS]).astype("float32")
    expected = share * dkd(LABELS, 4) + (1 - share) * dkd(OTHERS, 4)
    np.testing.assert_allclose(call(dkd_terms, STUDENT, TEACHER, targets, 4.0), expected, atol=1e-4)


@pytest.mark.parametrize("temperature", [1.0, 4.0])
def test_kd_is_tckd_plus_the_rest_times_nckd(temperature):
    tckd, nckd = call(dkd_terms, STUDENT, TEACHER, ROWS[LABELS], temperature)
    rest = 1 - softmax(TEACHER / temperature, 1)[range(8), LABELS]
    np.testing.assert_allclose(
        call(kd_loss, STUDENT, TEACHER, temperature), tckd + rest * nckd, atol=1e-4
    )


@pytest.mark.parametrize("classes", [2, 6])
def test_huge_logits_stay_finite(classes):
    student, teacher = 1e4 * np.sign(STUDENT[:, :classes]), 1e4 * np.sign(TEACHER[:, :classes])
    terms = call(dkd_terms, student, teacher, ROWS[LABELS % classes, :classes], 1.0)
    assert np.isfinite([*terms, call(kd_loss, student, teacher, 1.0)]).all()
    assert terms.max() < 3e4 and (classes > 2 or not terms[1].any())


@pytest.mark.parametrize(("side", "sizes"), [(7, [4, 2, 1]), (4, [2, 1]), (1, [])])
def test_reviewkds_loss(side, sizes):
    def pooled(x, size):
        bins = [
            slice(int(i * side / size), int(np.ceil((i + 1) * side / size))) for i in range(size)
        ]
        return np.stack([x[:, rows, columns].mean((1, 2)) for rows in bins for columns in bins], 1)

    student, teacher = RANDOM.normal(size=(2, 3, side, side, 5)).astype("float32")
    errors = [((pooled(student, n) - pooled(teacher, n)) ** 2).mean((1, 2)) for n in [side, *sizes]]
    expected = np.average(errors, 0, [1, 1 / 2, 1 / 4, 1 / 8][: len(errors)])
    np.testing.assert_allclose(call(hierarchical_loss, student, teacher), expected, rtol=1e-5)
